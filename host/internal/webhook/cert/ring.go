// Package cert provides the certificate with which webhooks are served, and the bundle that the API server
// must trust: the host's own, which it rotates, or one from a mounted folder.
package cert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"
)

const (
	lifetime = 365 * 24 * time.Hour
	// A certificate gets a successor when renewBefore of it is left, which takes over at the latest when
	// replaceBefore is.
	renewBefore, replaceBefore = lifetime / 3, 7 * 24 * time.Hour
	// clockSkew is how far the API server's clock may be behind.
	clockSkew = 24 * time.Hour
	// settle is the time for every API server to see a bundle that one has seen, and linger the time for every
	// replica to see a new certificate.
	settle, linger = 5 * time.Second, 10 * time.Minute
)

// Pair is a certificate with its key.
type Pair struct {
	CertPEM, KeyPEM []byte
	TLS             *tls.Certificate
}

// ParsePair reads PEM text.
func ParsePair(certPEM, keyPEM []byte) (*Pair, error) {
	parsed, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &Pair{certPEM, keyPEM, &parsed}, nil
}

// NewPair returns a certificate for a host name or address that is its own authority.
func NewPair(host string, now time.Time) *Pair {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "davit " + rand.Text()}, NotBefore: now.Add(-clockSkew), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	// None of these fails for this curve and a host name in ASCII, which the configuration demands.
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	certDER, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, _ := x509.MarshalPKCS8PrivateKey(key)
	pair, _ := ParsePair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return pair
}

// Ring is the host's own certificates. Every replica serves Current. A rotation takes three steps:
//  1. Next joins the bundle.
//  2. Once the API server trusts that bundle, Next becomes Current, and the old one Previous.
//  3. Once no replica can still be serving Previous, it leaves the bundle.
type Ring struct {
	Previous      []byte // PEM, with no key
	Current, Next *Pair
}

// ReadRing reads the data of a Secret. What is missing or damaged is nil.
func ReadRing(data map[string][]byte) (r Ring) {
	r.Current, _ = ParsePair(data["tls.crt"], data["tls.key"])
	r.Next, _ = ParsePair(data["next.crt"], data["next.key"])
	if x509.NewCertPool().AppendCertsFromPEM(data["previous.crt"]) {
		r.Previous = data["previous.crt"]
	}
	return r
}

// Data is the opposite of ReadRing. It has every key, with nil for those that are not in use.
func (r Ring) Data() map[string][]byte {
	data := map[string][]byte{"previous.crt": r.Previous}
	for name, pair := range map[string]*Pair{"tls": r.Current, "next": r.Next} {
		if pair == nil {
			pair = &Pair{}
		}
		data[name+".crt"], data[name+".key"] = pair.CertPEM, pair.KeyPEM
	}
	return data
}

// Bundle returns what the API server must trust. The second step of a rotation leaves it as it is.
func (r Ring) Bundle() []byte {
	data := r.Data()
	return slices.Concat(data["previous.crt"], data["tls.crt"], data["next.crt"])
}

// Restore returns what replaces a Secret that was deleted or damaged, given the ring that it last held: the
// start of a rotation, so that no request fails.
func (r Ring) Restore(host string, now time.Time) Ring {
	if r.Current == nil {
		return Ring{Current: NewPair(host, now)}
	}
	r.Next = NewPair(host, now)
	return r
}

// Advance returns the ring after the step that is due, if any. trusted is for how long every registration has had its Bundle.
func (r Ring) Advance(host string, now time.Time, trusted time.Duration) Ring {
	leaf := r.Current.TLS.Leaf
	switch left := leaf.NotAfter.Sub(now); {
	case left <= 0 || leaf.VerifyHostname(host) != nil:
		return Ring{Previous: r.Current.CertPEM, Current: NewPair(host, now)}
	case r.Next != nil && (trusted >= settle || left < replaceBefore && now.Sub(r.Next.TLS.Leaf.NotBefore) > clockSkew+linger):
		return Ring{Previous: r.Current.CertPEM, Current: r.Next}
	case r.Next == nil && left < renewBefore:
		r.Next = NewPair(host, now)
	case r.Next == nil && trusted >= linger:
		r.Previous = nil
	}
	return r
}
