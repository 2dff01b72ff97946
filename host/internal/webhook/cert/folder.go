package cert

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// mountLag is how much later than this replica the leader may see a change to a mounted Secret.
const mountLag = 2 * time.Minute

// Folder is a mounted certificate: tls.crt, tls.key, and ca.crt unless tls.crt holds its own authority.
type Folder struct {
	// Serving is nil until Read succeeds.
	Serving *Pair

	// authority signed the files that were last read, at first at the time changed, and previous is the one before.
	authority, previous []byte
	changed             time.Time
}

// Bundle returns what the API server must trust.
func (f Folder) Bundle() []byte { return slices.Concat(f.previous, f.authority) }

// Read returns the folder as its files now are. A certificate from a new authority is served only once the leader
// has had time to register that. After an error, the folder is as it was.
func (f Folder) Read(dir, host string, now time.Time) (Folder, error) {
	certPEM, certErr := os.ReadFile(filepath.Join(dir, "tls.crt"))
	keyPEM, keyErr := os.ReadFile(filepath.Join(dir, "tls.key"))
	authority, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(authority) == 0 {
		authority, err = certPEM, nil
	}
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return f, err
	}
	pair, err := ParsePair(certPEM, keyPEM)
	if err == nil {
		err = pair.TLS.Leaf.VerifyHostname(host)
	}
	if err == nil && !x509.NewCertPool().AppendCertsFromPEM(authority) {
		err = errors.New("ca.crt holds no certificate")
	}
	if err != nil {
		return f, fmt.Errorf("the certificate in %s: %w", dir, err)
	}
	authority = append(bytes.TrimSpace(bytes.Clone(authority)), '\n')
	if !bytes.Equal(authority, f.authority) {
		f.previous, f.authority, f.changed = f.authority, authority, now
	}
	if f.Serving == nil || f.previous == nil || now.Sub(f.changed) >= mountLag || f.Serving.TLS.Leaf.NotAfter.Sub(now) < settle {
		f.Serving = pair
	}
	if now.Sub(f.changed) >= linger {
		f.previous = nil
	}
	return f, nil
}
