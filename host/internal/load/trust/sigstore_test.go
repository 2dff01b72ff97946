package trust

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/digitorus/timestamp"
	"github.com/go-openapi/runtime"
	ct "github.com/google/certificate-transparency-go"
	"github.com/google/certificate-transparency-go/tls"
	ctx509 "github.com/google/certificate-transparency-go/x509"
	"github.com/sigstore/rekor/pkg/generated/models"
	"github.com/sigstore/rekor/pkg/types"
	"github.com/sigstore/sigstore-go/pkg/root"
	"github.com/sigstore/sigstore-go/pkg/testing/ca"
	"github.com/sigstore/sigstore-go/pkg/tlog"
	"github.com/sigstore/sigstore/pkg/cryptoutils"
	"github.com/tidwall/gjson"
)

const (
	issuer  = "https://issuer.example.com"
	subject = "release@example.com"
)

// identityToken has no real signature, since only Fulcio would check that.
var identityToken = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256"}`)) + "." +
	base64.RawURLEncoding.EncodeToString([]byte(`{"iss":"`+issuer+`","sub":"1","email":"`+subject+`","email_verified":true}`)) + ".AAAA"

// sigstore stands in for Fulcio, its certificate log, Rekor and a timestamp authority, so that the real cosign can sign with no key.
type sigstore struct {
	url                     string
	ca, clock               *x509.Certificate
	caKey, logKey, clockKey *ecdsa.PrivateKey
	rekor                   *ca.VirtualSigstore
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }
func publicKey() []byte         { return must(cryptoutils.MarshalPublicKeyToPEM(newKey().Public())) }

func keyID(key crypto.PublicKey) [32]byte { return sha256.Sum256(must(x509.MarshalPKIXPublicKey(key))) }

func newSigstore(t *testing.T) *sigstore {
	s := &sigstore{logKey: newKey(), clockKey: newKey(), rekor: must(ca.NewVirtualSigstore())}
	var err error
	s.ca, s.caKey, err = ca.GenerateRootCa()
	must(0, err)
	s.clock = must(ca.GenerateTSALeafCert(time.Now().Add(-time.Minute), s.clockKey, s.ca, s.caKey))
	mux := http.NewServeMux()
	mux.HandleFunc("POST /timestamp", s.stamp)
	mux.HandleFunc("POST /api/v1/signingCert", s.certify)
	mux.HandleFunc("POST /api/v1/log/entries", s.record)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// trustedRoot takes each service from the Sigstore that is given for it.
func trustedRoot(fulcio, rekor, certificateLog *sigstore) []byte {
	since := time.Now().Add(-time.Hour)
	logOf := func(key crypto.PublicKey) map[string]*root.TransparencyLog {
		id := keyID(key)
		return map[string]*root.TransparencyLog{hex.EncodeToString(id[:]): {
			BaseURL: fulcio.url, ID: id[:], ValidityPeriodStart: since, HashFunc: crypto.SHA256, PublicKey: key, SignatureHashFunc: crypto.SHA256,
		}}
	}
	authority := &root.FulcioCertificateAuthority{Root: fulcio.ca, ValidityPeriodStart: since, URI: fulcio.url}
	rekorKey := rekor.rekor.RekorLogs()[must(rekor.rekor.RekorLogID())].PublicKey
	return must(must(root.NewTrustedRoot(root.TrustedRootMediaType01, []root.CertificateAuthority{authority}, logOf(certificateLog.logKey.Public()), nil, logOf(rekorKey))).MarshalJSON())
}

// rootWithoutLogs has only the timestamp authority of clock to tell the time.
func rootWithoutLogs(fulcio, clock *sigstore) []byte {
	since := time.Now().Add(-time.Hour)
	authority := &root.FulcioCertificateAuthority{Root: fulcio.ca, ValidityPeriodStart: since, URI: fulcio.url}
	stamps := &root.SigstoreTimestampingAuthority{Root: clock.ca, Leaf: clock.clock, ValidityPeriodStart: since, URI: clock.url}
	return must(must(root.NewTrustedRoot(root.TrustedRootMediaType01, []root.CertificateAuthority{authority}, nil, []root.TimestampingAuthority{stamps}, nil)).MarshalJSON())
}

func (s *sigstore) stamp(w http.ResponseWriter, r *http.Request) {
	request := must(timestamp.ParseRequest(must(io.ReadAll(r.Body))))
	stamp := timestamp.Timestamp{
		HashAlgorithm: request.HashAlgorithm, HashedMessage: request.HashedMessage, Nonce: request.Nonce, Time: time.Now(), Policy: asn1.ObjectIdentifier{1, 2, 3},
	}
	w.Write(must(stamp.CreateResponseWithOpts(s.clock, s.clockKey, crypto.SHA256)))
}

func (s *sigstore) certify(w http.ResponseWriter, r *http.Request) {
	text := must(base64.StdEncoding.DecodeString(gjson.GetBytes(must(io.ReadAll(r.Body)), "publicKey.content").Str))
	key, err := cryptoutils.UnmarshalPEMToPublicKey(text)
	if err != nil {
		key = must(x509.ParsePKIXPublicKey(text))
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), EmailAddresses: []string{subject}, NotBefore: time.Now().Add(-time.Minute), NotAfter: time.Now().Add(10 * time.Minute),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning},
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57264, 1, 1}, Value: []byte(issuer)}},
	}
	issue := func() *x509.Certificate {
		return must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, s.ca, key, s.caKey))))
	}
	template.ExtraExtensions = append(template.ExtraExtensions, s.promise(issue()))
	w.WriteHeader(http.StatusCreated)
	w.Write(must(cryptoutils.MarshalCertificatesToPEM([]*x509.Certificate{issue(), s.ca})))
}

// promise returns the extension in which the certificate log vouches for the rest of a certificate.
func (s *sigstore) promise(draft *x509.Certificate) pkix.Extension {
	sct := ct.SignedCertificateTimestamp{LogID: ct.LogID{KeyID: keyID(s.logKey.Public())}, Timestamp: uint64(time.Now().UnixMilli())}
	sum := sha256.Sum256(must(ct.SerializeSCTSignatureInput(sct, ct.LogEntry{Leaf: ct.MerkleTreeLeaf{TimestampedEntry: &ct.TimestampedEntry{
		EntryType: ct.PrecertLogEntryType, PrecertEntry: &ct.PreCert{IssuerKeyHash: keyID(s.caKey.Public()), TBSCertificate: draft.RawTBSCertificate},
	}}})))
	sct.Signature = ct.DigitallySigned{
		Algorithm: tls.SignatureAndHashAlgorithm{Hash: tls.SHA256, Signature: tls.ECDSA}, Signature: must(ecdsa.SignASN1(rand.Reader, s.logKey, sum[:])),
	}
	list := must(tls.Marshal(ctx509.SignedCertificateTimestampList{SCTList: []ctx509.SerializedSCT{{Val: must(tls.Marshal(sct))}}}))
	return pkix.Extension{Id: asn1.ObjectIdentifier(ctx509.OIDExtensionCTSCT), Value: must(asn1.Marshal(list))}
}

func (s *sigstore) record(w http.ResponseWriter, r *http.Request) {
	body := must(types.CanonicalizeEntry(r.Context(), must(types.UnmarshalEntry(must(models.UnmarshalProposedEntry(r.Body, runtime.JSONConsumer()))))))
	entry := tlog.RekorPayload{Body: base64.StdEncoding.EncodeToString(body), IntegratedTime: time.Now().Unix(), LogID: must(s.rekor.RekorLogID())}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	w.Write(must(json.Marshal(models.LogEntry{"entry": {
		Body: entry.Body, IntegratedTime: &entry.IntegratedTime, LogID: &entry.LogID, LogIndex: &entry.LogIndex,
		Verification: &models.LogEntryAnonVerification{InclusionProof: must(s.rekor.GetInclusionProof(body)), SignedEntryTimestamp: must(s.rekor.RekorSignPayload(entry))},
	}})))
}
