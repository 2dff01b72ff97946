package cert

import (
	"crypto/x509"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const name = "davit.davit-system.svc"

func verify(p *Pair, bundle []byte, now time.Time) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	_, err := p.TLS.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name, CurrentTime: now})
	return err
}

// The API server and one replica are a step behind the leader, and the Secret is sometimes lost.
func TestEveryCertificateInUseIsTrustedThroughYearsOfRotations(t *testing.T) {
	for seed := range uint64(5) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Now()
		ring, since, served := Ring{}.Restore(name, now), now, map[string]bool{}
		for end := now.Add(4 * lifetime); now.Before(end); {
			now = now.Add(time.Duration(random.Int64N(int64(10 * 24 * time.Hour))))
			next := ring.Advance(name, now, now.Sub(since))
			if random.IntN(100) == 0 {
				next = ring.Restore(name, now)
			}
			for _, bundle := range [][]byte{ring.Bundle(), next.Bundle()} {
				for _, pair := range []*Pair{ring.Current, next.Current} {
					if err := verify(pair, bundle, now); err != nil {
						t.Fatalf("seed %d, %v: %v", seed, now, err)
					}
				}
			}
			if string(next.Bundle()) != string(ring.Bundle()) {
				since = now
			}
			ring, served[string(next.Current.CertPEM)] = ReadRing(next.Data()), true
		}
		if len(served) < 5 {
			t.Errorf("seed %d: only %d certificates", seed, len(served))
		}
	}
}

func TestASuccessorWaitsUntilItIsTrustedAndAUselessCertificateDoesNot(t *testing.T) {
	now := time.Now()
	ring := Ring{Current: NewPair(name, now), Next: NewPair(name, now)}
	if ring.Advance(name, now.Add(time.Hour), 0).Current != ring.Current {
		t.Error("an untrusted successor took over")
	}
	later := now.Add(2 * lifetime)
	for at, useless := range map[time.Time]Ring{later: ring, now: {Current: NewPair("other", now)}} {
		if next := useless.Advance(name, at, 0); verify(next.Current, next.Bundle(), at) != nil {
			t.Errorf("at %v it is not replaced", at)
		}
	}
}

func TestAMountedCertificateOfANewAuthorityIsServedOnceItCanBeRegistered(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	var f Folder
	read := func(cert, key *Pair, after time.Duration) (err error) {
		for file, text := range map[string][]byte{"tls.crt": cert.CertPEM, "tls.key": key.KeyPEM} {
			if err := os.WriteFile(filepath.Join(dir, file), text, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		f, err = f.Read(dir, name, now.Add(after))
		return err
	}
	old, next, foreign := NewPair(name, now), NewPair(name, now), NewPair("other", now)
	for _, step := range []struct {
		cert, key *Pair
		after     time.Duration
		serving   *Pair
		trusted   int
		problem   string
	}{
		{old, old, 0, old, 1, ""},
		{next, old, 0, old, 1, "does not match"},
		{foreign, foreign, 0, old, 1, "not " + name},
		{next, next, 0, old, 2, ""},
		{next, next, mountLag, next, 2, ""},
		{next, next, linger, next, 1, ""},
	} {
		err := read(step.cert, step.key, step.after)
		if (err == nil) != (step.problem == "") || err != nil && !strings.Contains(err.Error(), step.problem) {
			t.Errorf("want the error %q, got %v", step.problem, err)
		}
		if !f.Serving.TLS.Leaf.Equal(step.serving.TLS.Leaf) || verify(f.Serving, f.Bundle(), now) != nil || strings.Count(string(f.Bundle()), "BEGIN") != step.trusted {
			t.Errorf("after %v with %q: the wrong certificate or bundle", step.after, step.problem)
		}
	}
}
