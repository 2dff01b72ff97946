package pinned

import (
	"reflect"
	"unsafe"
)

// decoded returns wazero's record of the guest module, as a pointer.
func (c *Code) decoded() reflect.Value {
	return reflect.ValueOf(c.plugin).Elem().FieldByName("main").Elem().Elem().FieldByName("module")
}

// forget frees a section of the decoded module. No instance may exist yet.
func (c *Code) forget(section string) {
	field := c.decoded().Elem().FieldByName(section)
	reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr())).Elem().SetZero() //nolint:gosec // The field is not ours to reach otherwise.
}

// executable returns the mapping that holds the guest's native code, or nil if wazero interprets it.
func (c *Code) executable() []byte {
	engine := reflect.ValueOf(c.cache).Elem().FieldByName("engs").Index(0)
	if engine.IsNil() {
		return nil
	}
	for _, compiled := range engine.Elem().Elem().FieldByName("compiledModules").Seq2() {
		if compiled.Elem().FieldByName("module").Pointer() == c.decoded().Pointer() {
			return compiled.Elem().FieldByName("executable").Bytes()
		}
	}
	return nil
}
