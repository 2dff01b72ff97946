package trust

import (
	"crypto"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/verify"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/sigstore/sigstore/pkg/signature"
	"github.com/sigstore/sigstore/pkg/signature/options"

	"github.com/davit-run/davit/host/internal/load/document"
	"github.com/davit-run/davit/host/internal/load/oci"
)

// Signers are the keys and identities of one rule.
type Signers struct {
	keyFiles   []string
	keys       []*verify.Verifier
	keyless    *verify.Verifier
	identities []verify.PolicyOption
}

func readSigners(rule Rule, trustedRoot string) (*Signers, error) {
	s := &Signers{keyFiles: rule.Keys}
	for _, file := range rule.Keys {
		if err := s.addKeys(file); err != nil {
			return nil, fmt.Errorf("reading trusted keys: %w", err)
		}
	}
	for _, id := range rule.Identities {
		if id.SubjectPattern != "" {
			id.SubjectPattern = `^(?:` + id.SubjectPattern + `)$`
		}
		identity, err := verify.NewShortCertificateIdentity(id.Issuer, "", id.Subject, id.SubjectPattern)
		if err != nil {
			return nil, fmt.Errorf("an identity for %s: %w", rule.Prefix, err)
		}
		s.identities = append(s.identities, verify.WithCertificateIdentity(identity))
	}
	if len(s.identities) == 0 {
		return s, nil
	}
	var err error
	s.keyless, err = keylessVerifier(trustedRoot)
	return s, err
}

func (s *Signers) addKeys(file string) error {
	text, err := document.ReadFile(file)
	if err != nil {
		return err
	}
	// The decoder passes over a damaged block in silence, which would leave a signer out.
	blocks := strings.Count(string(text), "-----BEGIN ")
	if blocks == 0 {
		return fmt.Errorf("%s holds no key; give PEM text that starts with -----BEGIN PUBLIC KEY-----, such as cosign.pub", file)
	}
	for range blocks {
		var block *pem.Block
		block, text = pem.Decode(text)
		if block == nil {
			return fmt.Errorf("%s has a damaged PEM block; each BEGIN and END must start a line of its own", file)
		}
		if !strings.HasSuffix(block.Type, "PUBLIC KEY") {
			return fmt.Errorf("%s holds a %.40q; give public keys only, such as cosign.pub", file, block.Type)
		}
		key, err := cryptoutils.UnmarshalPEMToPublicKey(pem.EncodeToMemory(block))
		if err == nil {
			err = s.addKey(key)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// addKey asks for no time and no entry in a log, since the key itself is what is trusted.
func (s *Signers) addKey(key crypto.PublicKey) error {
	usual, err := signature.LoadDefaultVerifier(key)
	if err != nil {
		return err
	}
	// Versions of cosign differ in whether they hash for Ed25519, and in the hash for the longer curves.
	other, err := signature.LoadVerifierWithOpts(key, options.WithHash(crypto.SHA256), options.WithED25519ph())
	if err != nil {
		return err
	}
	for _, form := range []signature.Verifier{usual, other} {
		material := root.NewTrustedPublicKeyMaterial(func(string) (root.TimeConstrainedVerifier, error) {
			return root.NewExpiringKey(form, time.Time{}, time.Time{}), nil
		})
		verifier, err := verify.NewVerifier(material, verify.WithNoObserverTimestamps())
		if err != nil {
			return err
		}
		s.keys = append(s.keys, verifier)
	}
	return nil
}

// keylessVerifier demands proof from each kind of log that the root lists, and always a trusted time of signing.
func keylessVerifier(file string) (*verify.Verifier, error) {
	text, err := document.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading the trusted root: %w", err)
	}
	trusted, err := root.NewTrustedRootFromJSON(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a Sigstore trusted root: %w; make one with cosign trusted-root create", file, err)
	}
	if len(trusted.FulcioCertificateAuthorities()) == 0 || len(trusted.RekorLogs())+len(trusted.TimestampingAuthorities()) == 0 {
		return nil, fmt.Errorf("the trusted root %s must list a certificate authority, and a transparency log or a timestamp authority", file)
	}
	demands := []verify.VerifierOption{verify.WithObserverTimestamps(1)}
	if len(trusted.RekorLogs()) > 0 {
		demands = append(demands, verify.WithTransparencyLog(1))
	}
	if len(trusted.CTLogs()) > 0 {
		demands = append(demands, verify.WithSignedCertificateTimestamps(1))
	}
	return verify.NewVerifier(trusted, demands...)
}

// Check returns nil if one of the signers made the signature, and made it for the image with that digest.
func (s *Signers) Check(image digest.Digest, offered oci.Signature) error {
	c, err := readClaim(image, offered)
	if err != nil {
		return err
	}
	byKey := c.withoutCertificate()
	for _, key := range s.keys {
		if _, err := key.Verify(byKey, verify.NewPolicy(c.artifact(), verify.WithKey())); err == nil {
			return nil
		}
	}
	switch {
	case c.hasCertificate() && s.keyless != nil:
		if _, err := s.keyless.Verify(c.bundle, verify.NewPolicy(c.artifact(), s.identities...)); err != nil {
			return fmt.Errorf("a keyless signature was refused: %.500s", strings.Join(strings.Fields(err.Error()), " "))
		}
		return nil
	case c.hasCertificate():
		return errors.New("a signature is keyless, and the host trusts no identity for this image")
	case len(s.keys) == 0:
		return errors.New("a signature was made with a key, and the host trusts only identities for this image")
	}
	return fmt.Errorf("a signature was made with none of the keys in %s", strings.Join(s.keyFiles, ", "))
}
