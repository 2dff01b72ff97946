package trust

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/opencontainers/go-digest"
	protobundle "github.com/sigstore/protobuf-specs/gen/pb-go/bundle/v1"
	protocommon "github.com/sigstore/protobuf-specs/gen/pb-go/common/v1"
	protorekor "github.com/sigstore/protobuf-specs/gen/pb-go/rekor/v1"
	"github.com/sigstore/sigstore-go/pkg/bundle"
	"github.com/sigstore/sigstore-go/pkg/verify"

	"github.com/davit-run/davit/host/internal/load/oci"
)

// claim is a signature whose text vouches for an image. Who made it is still to be verified.
type claim struct {
	bundle *bundle.Bundle
	// artifact returns what the bundle must cover.
	artifact func() verify.ArtifactPolicyOption
}

var errOtherImage = errors.New("a signature is for another image, so this one was altered or the signature was copied")

func readClaim(image digest.Digest, s oci.Signature) (c claim, err error) {
	if s.MediaType == oci.MediaTypeSimpleSigning {
		c, err = fromSimpleSigning(image, s)
	} else {
		c, err = fromBundle(image, s.Content)
	}
	if err != nil && !errors.Is(err, errOtherImage) {
		err = fmt.Errorf("a signature cannot be used: %.300s", err.Error())
	}
	return c, err
}

func fromBundle(image digest.Digest, text []byte) (claim, error) {
	b := new(bundle.Bundle)
	if err := b.UnmarshalJSON(text); err != nil {
		return claim{}, err
	}
	envelope, err := b.Envelope()
	if err != nil {
		return claim{}, err
	}
	statement, err := envelope.Statement()
	if err != nil {
		return claim{}, err
	}
	// Whoever attests an image, as a scanner does, has not thereby approved it.
	if statement.GetPredicateType() != oci.SignPredicate {
		return claim{}, fmt.Errorf("it is an attestation of type %q; sign the image with cosign sign", statement.GetPredicateType())
	}
	algorithm := image.Algorithm().String()
	for _, subject := range statement.GetSubject() {
		if subject.GetDigest()[algorithm] == image.Encoded() {
			sum, err := hex.DecodeString(image.Encoded())
			return claim{b, func() verify.ArtifactPolicyOption { return verify.WithArtifactDigest(algorithm, sum) }}, err
		}
	}
	return claim{}, errOtherImage
}

// fromSimpleSigning makes a bundle of the annotations that cosign writes under a .sig tag.
func fromSimpleSigning(image digest.Digest, s oci.Signature) (claim, error) {
	var payload struct {
		Critical struct {
			Type  string
			Image struct {
				Digest string `json:"docker-manifest-digest"`
			}
		}
	}
	if json.Unmarshal(s.Content, &payload) != nil || payload.Critical.Type != "cosign container image signature" {
		return claim{}, errors.New("its payload is not cosign's")
	}
	if payload.Critical.Image.Digest != image.String() {
		return claim{}, errOtherImage
	}
	signature, err := base64.StdEncoding.DecodeString(s.Annotations["dev.cosignproject.cosign/signature"])
	if err != nil {
		return claim{}, err
	}
	material, err := annotatedMaterial(s.Annotations)
	if err != nil {
		return claim{}, err
	}
	sum := sha256.Sum256(s.Content)
	b, err := bundle.NewBundle(&protobundle.Bundle{
		// Later versions demand a proof of inclusion, and a .sig tag has only the log's promise.
		MediaType:            "application/vnd.dev.sigstore.bundle+json;version=0.1",
		VerificationMaterial: material,
		Content: &protobundle.Bundle_MessageSignature{MessageSignature: &protocommon.MessageSignature{
			MessageDigest: &protocommon.HashOutput{Algorithm: protocommon.HashAlgorithm_SHA2_256, Digest: sum[:]}, Signature: signature,
		}},
	})
	return claim{b, func() verify.ArtifactPolicyOption { return verify.WithArtifact(bytes.NewReader(s.Content)) }}, err
}

func annotatedMaterial(annotations map[string]string) (*protobundle.VerificationMaterial, error) {
	certificate, _ := pem.Decode([]byte(annotations["dev.sigstore.cosign/certificate"]))
	if certificate == nil {
		return keyMaterial(), nil
	}
	material := &protobundle.VerificationMaterial{Content: &protobundle.VerificationMaterial_Certificate{
		Certificate: &protocommon.X509Certificate{RawBytes: certificate.Bytes},
	}}
	if text := annotations["dev.sigstore.cosign/rfc3161timestamp"]; text != "" {
		var stamp struct{ SignedRFC3161Timestamp []byte }
		if err := json.Unmarshal([]byte(text), &stamp); err != nil {
			return nil, fmt.Errorf("its timestamp: %w", err)
		}
		material.TimestampVerificationData = &protobundle.TimestampVerificationData{
			Rfc3161Timestamps: []*protocommon.RFC3161SignedTimestamp{{SignedTimestamp: stamp.SignedRFC3161Timestamp}},
		}
	}
	if text := annotations["dev.sigstore.cosign/bundle"]; text != "" {
		entry, err := logEntry(text)
		if err != nil {
			return nil, fmt.Errorf("its entry in the transparency log: %w", err)
		}
		material.TlogEntries = []*protorekor.TransparencyLogEntry{entry}
	}
	return material, nil
}

func logEntry(text string) (*protorekor.TransparencyLogEntry, error) {
	var entry struct {
		SignedEntryTimestamp []byte
		Payload              struct {
			Body                     []byte
			IntegratedTime, LogIndex int64
			LogID                    string
		}
	}
	if err := json.Unmarshal([]byte(text), &entry); err != nil {
		return nil, err
	}
	var body struct{ Kind, APIVersion string }
	if err := json.Unmarshal(entry.Payload.Body, &body); err != nil {
		return nil, err
	}
	id, err := hex.DecodeString(entry.Payload.LogID)
	return &protorekor.TransparencyLogEntry{
		LogIndex: entry.Payload.LogIndex, LogId: &protocommon.LogId{KeyId: id}, IntegratedTime: entry.Payload.IntegratedTime,
		KindVersion:      &protorekor.KindVersion{Kind: body.Kind, Version: body.APIVersion},
		InclusionPromise: &protorekor.InclusionPromise{SignedEntryTimestamp: entry.SignedEntryTimestamp}, CanonicalizedBody: entry.Payload.Body,
	}, err
}

func keyMaterial() *protobundle.VerificationMaterial {
	return &protobundle.VerificationMaterial{Content: &protobundle.VerificationMaterial_PublicKey{PublicKey: &protocommon.PublicKeyIdentifier{}}}
}

func (c claim) hasCertificate() bool { return c.bundle.GetVerificationMaterial().GetPublicKey() == nil }

// withoutCertificate serves to check a signature by key, since cosign can attach a certificate to one of those too.
func (c claim) withoutCertificate() *bundle.Bundle {
	return &bundle.Bundle{Bundle: &protobundle.Bundle{MediaType: c.bundle.GetMediaType(), Content: c.bundle.GetContent(), VerificationMaterial: keyMaterial()}}
}
