package guard

import (
	"cmp"
	"slices"
)

// maxGap is the longest run of zeros that costs less than the bookkeeping of a segment.
const maxGap = 256

// Segment is data that an instance's memory starts with.
type Segment struct {
	Offset int
	Data   []byte
}

// Segments returns, in order, the data of a guarded module, if copying those into its memory is all that its data section
// is for. They point into the module.
func Segments(guarded []byte) []Segment {
	m, err := declarations(guarded)
	if err != nil {
		return nil
	}
	segments, ok := m.placedSegments()
	if !ok || m.sections[secDataCount] != nil {
		return nil
	}
	end := 0
	for _, s := range segments {
		if s.Offset < end {
			return nil
		}
		end = s.Offset + len(s.Data)
	}
	if int64(end) > m.InitialMemory {
		return nil
	}
	return segments
}

// joinedData returns the data section with neighbouring segments joined. Go's linker cuts its data
// at every short run of zeros, and wazero keeps megabytes of records for those tens of thousands of
// segments. The section stays as it is if code can name segments, or if any overlap.
func (m *module) joinedData() []byte {
	original := m.sections[secData]
	segments, ok := m.placedSegments()
	if !ok || len(segments) == 1 || m.sections[secDataCount] != nil {
		return original
	}
	slices.SortFunc(segments, func(a, b Segment) int { return cmp.Compare(a.Offset, b.Offset) })
	joined := []Segment{{}}
	for _, s := range segments {
		last := &joined[len(joined)-1]
		switch gap := s.Offset - last.Offset - len(last.Data); {
		case gap < 0:
			return original
		case gap > maxGap:
			joined = append(joined, Segment{s.Offset, slices.Clone(s.Data)})
		default:
			last.Data = append(append(last.Data, make([]byte, gap)...), s.Data...)
		}
	}
	out := appendNumber(nil, len(joined))
	for _, s := range joined {
		out = appendSized(append(appendConst(append(out, 0), s.Offset), opEnd), s.Data)
	}
	return out
}

// placedSegments returns the data segments, if there are any and each has a constant address.
func (m *module) placedSegments() (segments []Segment, ok bool) {
	r := &reader{data: m.sections[secData]}
	r.each(func() {
		active, offset := r.byte() == 0, m.instruction(r)
		if !active || offset.op != opI32Const || offset.operand >= 1<<30 || r.byte() != opEnd {
			r.failf("a segment has no constant address")
		}
		segments = append(segments, Segment{int(offset.operand), r.sized()})
	})
	return segments, r.err == nil && len(segments) > 0
}
