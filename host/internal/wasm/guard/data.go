package guard

import (
	"cmp"
	"slices"
)

// maxGap is the longest run of zeros that costs less than the bookkeeping of a segment.
const maxGap = 256

type segment struct {
	offset int
	data   []byte
}

// joinedData returns the data section with neighbouring segments joined. Go's linker cuts its data
// at every short run of zeros, and wazero keeps megabytes of records for those tens of thousands of
// segments. The section stays as it is if code can name segments, or if any overlap.
func (m *module) joinedData() []byte {
	original := m.sections[secData]
	segments, ok := m.placedSegments()
	if !ok || m.sections[secDataCount] != nil {
		return original
	}
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.offset, b.offset) })
	joined := []segment{{}}
	for _, s := range segments {
		last := &joined[len(joined)-1]
		switch gap := s.offset - last.offset - len(last.data); {
		case gap < 0:
			return original
		case gap > maxGap:
			joined = append(joined, segment{s.offset, slices.Clone(s.data)})
		default:
			last.data = append(append(last.data, make([]byte, gap)...), s.data...)
		}
	}
	out := appendNumber(nil, len(joined))
	for _, s := range joined {
		out = appendSized(append(appendConst(append(out, 0), s.offset), opEnd), s.data)
	}
	return out
}

// placedSegments returns the data segments, if there are several and each has a constant address.
func (m *module) placedSegments() (segments []segment, ok bool) {
	r := &reader{data: m.sections[secData]}
	r.each(func() {
		active, offset := r.byte() == 0, m.instruction(r)
		if !active || offset.op != opI32Const || offset.operand >= 1<<30 || r.byte() != opEnd {
			r.failf("a segment has no constant address")
		}
		segments = append(segments, segment{int(offset.operand), r.sized()})
	})
	return segments, r.err == nil && len(segments) > 1
}
