package queue

import "time"

// Advance brings every key's timers forward by d. It is for tests.
func (q *Queue) Advance(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.turns {
		for _, it := range c.items {
			for _, a := range it.timers {
				if a != nil {
					a.at = a.at.Add(-d)
					a.Reset(time.Until(a.at))
				}
			}
		}
	}
}
