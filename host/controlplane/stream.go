package controlplane

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// Hold keeps back the events of a resource's watches, open or new. The initial events of a streaming
// list pass, as a plain list does.
func (p *Proxy) Hold(resource string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held[resource] = true
}

// Release delivers the events that were held, and stops holding.
func (p *Proxy) Release(resource string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopHolding(resource)
}

// Expire discards the events that were held, ends the resource's open watches with a 410 error so
// that their clients must list again, and stops holding.
func (p *Proxy) Expire(resource string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.streamsOf(resource) {
		s.end([]event{{data: expiredEvent(s.protobuf), always: true}})
	}
	p.stopHolding(resource)
}

// Cut closes the resource's open watches. Their clients can resume from the last event they got.
func (p *Proxy) Cut(resource string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.streamsOf(resource) {
		s.end(nil)
	}
}

// OpenWatches returns the number of the resource's watches that are open.
func (p *Proxy) OpenWatches(resource string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.streamsOf(resource))
}

func (p *Proxy) stopHolding(resource string) {
	if resource == "" {
		clear(p.held)
	}
	delete(p.held, resource)
	p.changed.Broadcast()
}

func (p *Proxy) streamsOf(resource string) (streams []*stream) {
	for s := range p.streams {
		if resource == "" || s.resource == resource {
			streams = append(streams, s)
		}
	}
	return streams
}

// stream is the body of a watch, as its client reads it.
type stream struct {
	proxy    *Proxy
	resource string
	protobuf bool
	upstream io.Closer
	stop     func() bool
	pump     sync.WaitGroup
	rest     []byte // of the event that Read is in the middle of

	// Guarded by the proxy's lock.
	queue   []event
	drained bool // nothing more will be queued
}

type event struct {
	data   []byte
	always bool // it passes a hold
}

func (p *Proxy) openStream(ctx context.Context, r Request, resp *http.Response) *stream {
	s := &stream{proxy: p, resource: r.Resource, upstream: resp.Body}
	s.protobuf = strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeProtobuf)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams[s] = struct{}{}
	s.stop = context.AfterFunc(ctx, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		s.end(nil)
	})
	events := bufio.NewReader(resp.Body)
	s.pump.Go(func() { s.fill(events, r.Query.Get("sendInitialEvents") == "true") })
	return s
}

// end replaces the events that wait with last. The caller holds the proxy's lock.
func (s *stream) end(last []event) {
	s.queue, s.drained = last, true
	delete(s.proxy.streams, s)
	s.proxy.changed.Broadcast()
}

func (s *stream) fill(events *bufio.Reader, initial bool) {
	for drained := false; !drained; {
		data, err := s.nextEvent(events)
		s.proxy.mu.Lock()
		drained = s.drained || err != nil
		if !drained {
			s.queue = append(s.queue, event{data, initial})
		}
		s.drained = drained
		s.proxy.changed.Broadcast()
		s.proxy.mu.Unlock()
		initial = initial && !bytes.Contains(data, []byte(metav1.InitialEventsAnnotationKey))
	}
}

func (s *stream) nextEvent(events *bufio.Reader) ([]byte, error) {
	if !s.protobuf {
		return events.ReadBytes('\n')
	}
	length, err := events.Peek(4)
	if err != nil {
		return nil, err
	}
	data := make([]byte, 4+binary.BigEndian.Uint32(length))
	_, err = io.ReadFull(events, data)
	return data, err
}

func (s *stream) Read(buf []byte) (int, error) {
	p := s.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(s.rest) == 0 {
		switch {
		case len(s.queue) > 0 && (s.queue[0].always || !p.held[""] && !p.held[s.resource]):
			s.rest, s.queue = s.queue[0].data, s.queue[1:]
		case len(s.queue) == 0 && s.drained:
			return 0, io.EOF
		default:
			p.changed.Wait()
		}
	}
	n := copy(buf, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

func (s *stream) Close() error {
	s.stop()
	s.proxy.mu.Lock()
	s.end(nil)
	s.proxy.mu.Unlock()
	defer s.pump.Wait()
	return s.upstream.Close()
}

// expiredEvent encodes fixed values, so it cannot fail.
func expiredEvent(asProtobuf bool) []byte {
	status := &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: http.StatusGone, Reason: metav1.StatusReasonExpired,
		Message: "too old resource version: expired by the proxy",
	}
	if !asProtobuf {
		data, _ := json.Marshal(metav1.WatchEvent{Type: "ERROR", Object: runtime.RawExtension{Object: status}})
		return append(data, '\n')
	}
	object, _ := runtime.Encode(protobuf.NewSerializer(nil, nil), status)
	data, _ := (&metav1.WatchEvent{Type: "ERROR", Object: runtime.RawExtension{Raw: object}}).Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...)
}
