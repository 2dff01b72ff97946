package guard

// maxDispatch bounds the bytes of a table that is followed.
const maxDispatch = 64 << 10

// dispatch is how Go's compiler jumps. A function is one loop that starts with a block for each
// target and a br_table on a local, and a jump sets the local and branches to the loop:
//
//	loop  block … block  local.get L  br_table T  end  …  i32.const N  local.set L  br (the loop)  …  end
//
// While the block that T[N] names is still open, a branch straight to it has the same effect. It needs no
// table, and no fuel either, since it leads forward.
//
// A level is the number of constructs that are open inside one, itself and the function included.
type dispatch struct {
	loop  int // the level of the loop
	local uint64
	// table holds the level of each target.
	table []int
	// open is the level of the innermost of the loop and its blocks that has not ended.
	open int
	// starting says that only blocks have come since the loop, and perhaps the local.get.
	starting bool
}

// follow takes note of an instruction, whose bytes are code, and before which level constructs were open.
// It follows the first loop that has the form.
func (d *dispatch) follow(in, previous instruction, code []byte, level int) {
	// Branches that carry no values are interchangeable, so only constructs with no type count.
	untyped := len(code) == 2 && code[1] == typeEmpty
	switch {
	case d.table != nil:
		if in.op == opEnd {
			d.open = min(d.open, level-1)
		}
	case in.op == opLoop:
		d.loop, d.starting = level+1, untyped
	case !d.starting:
	case previous.op != opLocalGet:
		d.starting = in.op == opBlock && untyped || in.op == opLocalGet
	case in.op == opBrTable && len(code) <= maxDispatch:
		d.local, d.open = previous.operand, level
		labels := &reader{data: code[1:]}
		labels.each(func() { d.table = append(d.table, level-int(labels.u32())) })
		fallthrough
	default:
		d.starting = false
	}
}

// shortcut returns a label that can replace that of a br, given the two instructions before it.
func (d *dispatch) shortcut(value, set, br instruction, level int) (label int, ok bool) {
	if value.op != opI32Const || set.op != opLocalSet || set.operand != d.local ||
		value.operand >= uint64(len(d.table)) || br.operand != uint64(level-d.loop) {
		return 0, false
	}
	target := d.table[value.operand]
	return level - target, d.loop < target && target <= d.open
}

// enter goes between the local.get and the br_table that follow has just seen. It takes the first
// target, where every call begins, without the table.
func (d *dispatch) enter(b []byte, level int) []byte {
	if d.table == nil || d.table[0] <= d.loop {
		return b
	}
	b = appendNumber(append(b, opI32Eqz, opBrIf), level-d.table[0])
	return appendNumber(append(b, opLocalGet), int(d.local))
}
