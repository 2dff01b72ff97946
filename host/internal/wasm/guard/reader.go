package guard

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var errShort = errors.New("it ends in the middle of an entry")

// reader decodes Wasm's binary format. After the first error it yields zeros and has nothing left,
// so callers check err once, and every loop over its counts ends.
type reader struct {
	data []byte
	pos  int
	err  error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.pos = len(r.data)
}

func (r *reader) failf(format string, args ...any) { r.fail(fmt.Errorf(format, args...)) }

func (r *reader) left() int { return len(r.data) - r.pos }

func (r *reader) byte() byte {
	if r.pos == len(r.data) {
		r.fail(errShort)
		return 0
	}
	r.pos++
	return r.data[r.pos-1]
}

func (r *reader) bytes(n int) []byte {
	if n > r.left() {
		r.fail(errShort)
		return nil
	}
	r.pos += n
	return r.data[r.pos-n : r.pos]
}

// number reads a LEB128 number of at most the given length. A negative one comes out as a large one.
func (r *reader) number(length int) uint64 {
	var n uint64
	for i := range length {
		b := r.byte()
		n |= uint64(b&0x7f) << (7 * i)
		if b < 0x80 {
			return n
		}
	}
	r.failf("a number is longer than %d bytes", length)
	return 0
}

func (r *reader) u32() uint32 {
	n := r.number(5)
	if n>>32 != 0 {
		r.failf("the number %d does not fit in 32 bits", n)
		return 0
	}
	return uint32(n)
}

// count reads the length of a vector. wazero allocates by such lengths before it reads the items,
// so one that the remaining bytes cannot hold is refused here.
func (r *reader) count() int {
	n := r.u32()
	if uint64(n) > uint64(r.left()) {
		r.fail(errShort)
		return 0
	}
	return int(n)
}

func (r *reader) sized() []byte { return r.bytes(r.count()) }

// each calls item for every item of a vector, and returns their number.
func (r *reader) each(item func()) int {
	n := r.count()
	for i := 0; i < n && r.err == nil; i++ {
		item()
	}
	return n
}

// index reads a reference to one of n things. The module must not reach those that Rewrite adds after them.
func (r *reader) index(what string, n int) int {
	i := r.u32()
	if uint64(i) >= uint64(n) {
		r.failf("it names %s %d, but has only %d", what, i, n)
		return 0
	}
	return int(i)
}

var valueTypes = map[byte]string{
	0x7f: "i32", 0x7e: "i64", 0x7d: "f32", 0x7c: "f64", 0x7b: "v128", typeFuncref: "funcref", 0x6f: "externref",
}

func (r *reader) valueType() string {
	b := r.byte()
	name, ok := valueTypes[b]
	if !ok {
		r.unsupported("the type", b)
	}
	return name
}

func (r *reader) unsupported(what string, code byte) {
	r.failf("%s %#02x is not in WebAssembly 2.0; turn off threads, exceptions, tail calls, garbage collection and 64-bit memory in the compiler", what, code)
}

func appendNumber(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendSized(b, content []byte) []byte { return append(appendNumber(b, len(content)), content...) }

// appendConst appends i32.const n, for an n that is not negative.
func appendConst(b []byte, n int) []byte {
	b = append(b, opI32Const)
	for ; n >= 0x40; n >>= 7 {
		b = append(b, byte(n)|0x80)
	}
	return append(b, byte(n))
}
