package serve

import "sync"

// Conduct is how a version's guest has behaved in one webhook, for its probation.
type Conduct struct {
	Name              string
	Returned, Faulted int
	LastFault         string
}

type conduct struct {
	mu sync.Mutex
	Conduct
}

func (c *conduct) add(faulted bool, message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if faulted {
		c.Faulted, c.LastFault = c.Faulted+1, message
	} else {
		c.Returned++
	}
}

// Conduct has an entry for each of the version's webhooks.
func (v *Version) Conduct() (list []Conduct) {
	if v == nil {
		return nil
	}
	for _, h := range v.Hooks {
		h.conduct.mu.Lock()
		c := h.conduct.Conduct
		h.conduct.mu.Unlock()
		c.Name = h.Name
		list = append(list, c)
	}
	return list
}
