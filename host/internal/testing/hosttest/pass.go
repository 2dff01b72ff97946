package hosttest

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"sigs.k8s.io/yaml"

	"github.com/davit-run/davit/abi"
)

// Pass is one reconcile of a puppet. If the host interrupts it, every further call fails with TermEnded.
type Pass struct {
	abi.Request
	session         string
	orders, answers chan string
	over            chan struct{}
	finish          func()
}

var sessions atomic.Int64

// ServeHTTP takes a guest's request or its last reply, and answers with its next order.
func (p *Puppet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	p.mu.Lock()
	pass := p.passes[r.URL.Path[1:]]
	p.mu.Unlock()
	if pass == nil {
		pass = p.open(body)
	} else {
		pass.answers <- string(body)
	}
	select {
	case order := <-pass.orders:
		_, _ = io.WriteString(w, order[:1]+pass.session+" "+order[1:])
	case <-r.Context().Done():
		pass.finish()
	}
}

func (p *Puppet) open(request []byte) *Pass {
	pass := &Pass{session: fmt.Sprint(sessions.Add(1)), orders: make(chan string), answers: make(chan string, 1), over: make(chan struct{})}
	pass.finish = sync.OnceFunc(func() {
		close(pass.over)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.passes, pass.session)
	})
	if err := json.Unmarshal(request, &pass.Request); err != nil {
		p.Host.Env.T.Errorf("the host sent the request %q: %v", request, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passes[pass.session] = pass
	id, reconcile := abi.Enqueue{Controller: pass.Controller, Key: pass.Key}, p.script.Reconcile
	if pass.Controller == trigger {
		wakes := p.wakes
		p.wakes, reconcile = nil, func(*Pass) {
			for _, e := range wakes {
				pass.Call(abi.Call{Enqueue: &e})
			}
		}
	} else {
		p.requests = append(p.requests, pass.Request)
	}
	if claim := p.claims[id]; claim != nil && pass.Caused(abi.CauseEnqueue) {
		delete(p.claims, id)
		claim <- pass
		return pass
	}
	p.reconciles.Go(func() {
		defer pass.End(abi.Result{Outcome: abi.OutcomeDone})
		if reconcile != nil {
			reconcile(pass)
		}
	})
	return pass
}

// abandon lets go of the reconciles whose guests are gone.
func (p *Puppet) abandon() {
	p.mu.Lock()
	passes := slices.Collect(maps.Values(p.passes))
	p.mu.Unlock()
	for _, pass := range passes {
		pass.finish()
	}
}

// Caused reports whether the request has a cause of that type.
func (p *Pass) Caused(why abi.CauseType) bool {
	return slices.ContainsFunc(p.Causes, func(c abi.Cause) bool { return c.Type == why })
}

func (p *Pass) order(text string) bool {
	select {
	case p.orders <- text:
		return true
	case <-p.over:
	case <-time.After(Patience):
	}
	return false
}

func (p *Pass) ask(order string) string {
	if p.order(order) {
		select {
		case answer := <-p.answers:
			return answer
		case <-p.over:
		case <-time.After(Patience):
		}
	}
	return `{"error":{"code":"TermEnded","message":"the puppet's reconcile was interrupted"}}`
}

// End returns a result from the guest. Only the first call counts.
func (p *Pass) End(r abi.Result) { p.EndRaw(string(encode(r))) }

// EndRaw is End with any text.
func (p *Pass) EndRaw(output string) {
	p.order("R" + output)
	p.finish()
}

// Panic makes the guest panic.
func (p *Pass) Panic(message string) {
	p.order("P" + message)
	p.finish()
}

// Now returns the guest's clock, and a random token that it drew.
func (p *Pass) Now() (time.Time, string) {
	nanos, token, _ := strings.Cut(p.ask("N"), " ")
	n, _ := strconv.ParseInt(nanos, 10, 64)
	return time.Unix(0, n), token
}

// Reply is an abi.Reply with its text.
type Reply struct {
	abi.Reply
	Text string
}

// Code is the error's code, or empty.
func (r Reply) Code() abi.Code {
	if r.Error == nil {
		return ""
	}
	return r.Error.Code
}

// At returns a gjson path of the reply's object.
func (r Reply) At(path string) gjson.Result { return gjson.GetBytes(r.Object, path) }

// Names joins the names of the reply's items with spaces. For an error it gives the code.
func (r Reply) Names() string {
	var names []string
	for _, item := range r.Items {
		names = append(names, gjson.GetBytes(item, "metadata.name").Str)
	}
	return strings.Join(names, " ") + string(r.Code())
}

// Raw makes the guest call the host with any text.
func (p *Pass) Raw(call string) Reply { return p.reply("C" + call) }

// Repeat makes a call so many times, or until it fails, with each # in it replaced by a count. It returns the last reply.
func (p *Pass) Repeat(times int, c abi.Call) Reply {
	return p.reply(fmt.Sprintf("M%d %s", times, encode(c)))
}

func (p *Pass) reply(order string) (r Reply) {
	r.Text = p.ask(order)
	if err := json.Unmarshal([]byte(r.Text), &r.Reply); err != nil {
		r.Error = &abi.Error{Code: "Unreadable", Message: err.Error()}
	}
	return r
}

// Call makes the guest call the host.
func (p *Pass) Call(c abi.Call) Reply { return p.Raw(string(encode(c))) }

// Get gets an object.
func (p *Pass) Get(key abi.Key, fields ...string) Reply {
	return p.Call(abi.Call{Get: &abi.Get{Key: key, Fields: fields}})
}

// List lists the key's kind in its namespace.
func (p *Pass) List(key abi.Key, selector string) Reply {
	return p.Call(abi.Call{List: &abi.List{APIVersion: key.APIVersion, Kind: key.Kind, Namespace: key.Namespace, LabelSelector: selector}})
}

// Watch registers a watch.
func (p *Pass) Watch(w abi.Watch) Reply { return p.Call(abi.Call{Watch: &w}) }

// Unwatch ends a watch.
func (p *Pass) Unwatch(name string) Reply { return p.Call(abi.Call{Unwatch: &abi.Unwatch{Name: name}}) }

// Write makes a create, update, patch, apply or delete. body is YAML or JSON, and options change the rest.
func (p *Pass) Write(verb string, key abi.Key, body string, options ...func(*abi.Write)) Reply {
	w := abi.Write{Key: key, Body: json.RawMessage(body)}
	if body != "" && !json.Valid(w.Body) {
		var err error
		w.Body, err = yaml.YAMLToJSON(w.Body)
		if err != nil {
			panic(err)
		}
	}
	for _, option := range options {
		option(&w)
	}
	return p.Raw(fmt.Sprintf(`{%q:%s}`, verb, encode(w)))
}
