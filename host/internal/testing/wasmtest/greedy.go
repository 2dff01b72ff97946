package wasmtest

import "strings"

// GrowTo grows the memory by a MiB at a time until it has at least the given size, and traps if that is refused.
func GrowTo(mebibytes int32) string {
	const size, less, equal = "\x3f\x00", "\x49", "\x46"
	grow := Const32(16) + MemoryGrow + Const32(-1) + equal + If(Unreachable)
	return "\x03\x40" + size + Const32(16*mebibytes) + less + If(grow+"\x0c\x01") + "\x0b"
}

// Recursion returns the function with the given index, which calls itself as often as its i32 argument
// says, and keeps the given number of values alive across each call.
func Recursion(index, values int) Function {
	const load, store, subtract = "\x29\x03\x00", "\x37\x03\x00", "\x6b"
	var before, after strings.Builder
	for i := range values {
		before.WriteString(Const32(int32(8*i)) + load + Set(1+i))
		after.WriteString(Const32(int32(8*i)) + Get(1+i) + store)
	}
	call := Get(0) + If(Get(0)+Const32(1)+subtract+Call(index))
	return Function{Params: I32, Locals: strings.Repeat(I64, values), Body: before.String() + call + after.String()}
}

// Branches returns a function of n ifs in a row, which wazero needs quadratic time to compile.
func Branches(n int) Function {
	const add = "\x6a"
	return Function{Params: I32, Results: I32, Body: strings.Repeat(Get(0)+If(Get(0)+Const32(1)+add+Set(0)), n) + Get(0)}
}
