package store

import (
	"fmt"
	"strconv"

	"github.com/davit-run/davit/host/internal/api/object"
)

var (
	v1 = &object.Type{APIVersion: "test/v1", Kind: "Thing"}
	v2 = &object.Type{APIVersion: "test/v2", Kind: "Thing"}
)

func thing(t *object.Type, name, uid string, version object.Version, in bool, value int) *object.Object {
	o, err := object.Parse(fmt.Sprintf(
		`{"metadata":{"name":%q,"namespace":"ns","generateName":"g","uid":%q,"resourceVersion":%q,"labels":{"in":"%t","value":"%d"}},"spec":{}}`,
		name, uid, version, in, value), t, false)
	if err != nil {
		panic(err)
	}
	return o
}

// entry is one change in the model API server.
type entry struct {
	rev   int
	name  string
	uid   string // empty for a deletion
	in    bool   // whether it matches the selector
	value int
	prev  *entry // the name's state before

	author   *Author // nil for a foreign change
	provable bool    // its write will return it, with proof
	returned map[Author]bool
}

func (e *entry) exists() bool { return e != nil && e.uid != "" }

func (e *entry) String() string {
	return fmt.Sprintf("%d: %s %q in=%t value=%d provable=%t", e.rev, e.name, e.uid, e.in, e.value, e.provable)
}

// server is a model of one resource in etcd.
type server struct {
	base int // makes versions cross from 999 to 1000
	log  []*entry
}

func (s *server) rev() int { return len(s.log) }

func (s *server) version(rev int) object.Version { return object.Version(strconv.Itoa(s.base + rev)) }

// at returns the state of a name as of a revision.
func (s *server) at(name string, rev int) *entry {
	for i := rev - 1; i >= 0; i-- {
		if s.log[i].name == name {
			return s.log[i]
		}
	}
	return nil
}

func (s *server) put(name string, in bool, value int, author *Author) *entry {
	e := s.remove(name, author)
	e.uid, e.in, e.value = "uid"+strconv.Itoa(e.rev), in, value
	if e.prev.exists() {
		e.uid = e.prev.uid
	}
	return e
}

func (s *server) remove(name string, author *Author) *entry {
	e := &entry{rev: s.rev() + 1, name: name, prev: s.at(name, s.rev()), author: author, returned: map[Author]bool{}}
	s.log = append(s.log, e)
	return e
}

func (s *server) object(e *entry, t *object.Type) *object.Object {
	return thing(t, e.name, e.uid, s.version(e.rev), e.in, e.value)
}
