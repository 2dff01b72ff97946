// This stands in for the main.go of a new plugin. Without the SDK it is less than half the size, and
// the test compiles it to native code twice under the race detector.
//
// +groupName=example.com
// +versionName=v1
package main

import "unsafe"

// +kubebuilder:object:root=true
type Greeter struct {
	Spec struct {
		Message string `json:"message"`
	} `json:"spec"`
}

//go:wasmimport extism:host/user davit_direct_read
func read(ptr, capacity uint64) uint64

//go:wasmimport extism:host/user davit_direct_call
func call(ptr, length uint64) uint64

//go:wasmimport extism:host/user davit_direct_return
func answer(ptr, length uint64)

var buffer [4096]byte

func put(text string) (ptr, length uint64) {
	return uint64(uintptr(unsafe.Pointer(&buffer))), uint64(copy(buffer[:], text))
}

// between returns the text from the end of start to the next quote.
func between(text, start string) string {
	for len(text) > len(start) && text[:len(start)] != start {
		text = text[1:]
	}
	for end := len(start); end < len(text); end++ {
		if text[end] == '"' {
			return text[len(start):end]
		}
	}
	return ""
}

//go:wasmexport davit_init
func initialise() int32 {
	answer(put(`{"abi":1,"controllers":[{"name":"a","fields":["spec"]}],"watches":[{"name":"a","controller":"a","apiVersion":"example.com/v1","kind":"Greeter"}]}`))
	return 0
}

//go:wasmexport davit_reconcile
func reconcile() int32 {
	ptr, _ := put("")
	message := between(string(buffer[:read(ptr, uint64(len(buffer)))]), `"message":"`)
	call(put(`{"apply":{"key":{"apiVersion":"v1","kind":"ConfigMap","namespace":"default","name":"a"},"body":{"data":{"message":"` + message + `"}}}}`))
	answer(put(`{"outcome":"done"}`))
	return 0
}

//go:wasmexport davit_webhook
func webhook() int32 {
	answer(put(`{"admission":{"allowed":false,"status":{"message":"no Secrets here"}}}`))
	return 0
}

func main() {}
