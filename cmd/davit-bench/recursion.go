package main

import "encoding/binary"

// recursingModule returns a plugin for the greedy ConfigMaps whose reconcile calls itself without end, with
// 200 values alive in each frame. It is assembled here because Go keeps such values off the native stack.
func recursingModule() []byte {
	const (
		values   = 200
		declared = `{"abi":1,"controllers":[{"name":"main"}],"watches":[{"name":"own","controller":"main","apiVersion":"v1","kind":"ConfigMap","labelSelector":"greedy"}]}`

		zero, call, end                 = "\x41\x00", "\x10", "\x0b"
		load, store, localGet, localSet = "\x29\x03", "\x37\x03", "\x20", "\x21"
	)
	number := func(n int) string { return string(binary.AppendUvarint(nil, uint64(n))) }
	sized := func(s string) string { return number(len(s)) + s }
	var before, after string
	for i := range values {
		before += zero + load + number(1024+8*i) + localSet + number(i)
		after += zero + localGet + number(i) + store + number(1024+8*i)
	}
	// Functions 0 and 1 are imported, and 2 and 3 exported.
	initialise := "\x00" + "\x42\x00" + "\x42" + number(len(declared)) + call + "\x01" + zero + end
	reconcile := "\x01" + number(values) + "\x7e" + before + call + "\x03" + after + end
	from := sized("extism:host/user")
	return []byte("\x00asm\x01\x00\x00\x00" +
		"\x01" + sized("\x03"+"\x60\x02\x7e\x7e\x01\x7e"+"\x60\x02\x7e\x7e\x00"+"\x60\x00\x01\x7f") + // types
		"\x02" + sized("\x02"+from+sized("davit_direct_read")+"\x00\x00"+from+sized("davit_direct_return")+"\x00\x01") + // imports
		"\x03" + sized("\x02\x02\x02") + // functions
		"\x05" + sized("\x01\x00\x01") + // memory
		"\x07" + sized("\x02"+sized("davit_init")+"\x00\x02"+sized("davit_reconcile")+"\x00\x03") + // exports
		"\x0a" + sized("\x02"+sized(initialise)+sized(reconcile)) + // code
		"\x0b" + sized("\x01\x00"+zero+end+sized(declared))) // data
}
