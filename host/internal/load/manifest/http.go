package manifest

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"

	"github.com/davit-run/davit/host/internal/call/origin"
)

func (h HTTP) validate() *problem {
	var seen origin.Patterns
	return cmp.Or(
		each("spec.http.allow", h.Allow, validateOrigin),
		unless(h.CABundle == "" || x509.NewCertPool().AppendCertsFromPEM([]byte(h.CABundle)),
			"spec.http.caBundle", "holds no certificate; give PEM text that starts with -----BEGIN CERTIFICATE-----, not base64 or a path"),
		each("spec.http.origins", h.Origins, func(field string, o Origin) *problem {
			pattern, _ := origin.ParsePattern(o.Origin)
			twice := slices.Contains(seen, pattern)
			seen = append(seen, pattern)
			allowed := slices.ContainsFunc(origin.ParseValid(h.Allow), func(a origin.Pattern) bool {
				return a.Matches(string(pattern)) || pattern.Matches(string(a))
			})
			return cmp.Or(
				validateOrigin(field+".origin", o.Origin),
				unless(allowed, field+".origin", "is not allowed; add it to spec.http.allow"),
				unless(!twice, field+".origin", "is listed twice; merge the entries"),
				o.validate(field, strings.HasPrefix(string(pattern), "https:")),
			)
		}),
	)
}

func (o Origin) validate(field string, secure bool) *problem {
	var certificate, bundle *problem
	if from := o.ClientCertificateFrom; from != nil {
		certificate = validateRef(field+".clientCertificateFrom.secretRef", from.SecretRef)
	}
	if from := o.CABundleFrom; from != nil {
		bundle = validateRef(field+".caBundleFrom.secretRef", from.SecretRef)
	}
	rate := o.RequestsPerSecond
	return cmp.Or(certificate, bundle,
		unless(secure || o.ClientCertificateFrom == nil && o.CABundleFrom == nil, field+".origin", "must start with https:// for certificates to apply"),
		unless(rate == 0 || rate >= 0.001 && rate <= 10000, field+".requestsPerSecond", "must be from 0.001 to 10000"),
	)
}

func validateOrigin(field, entry string) *problem {
	_, err := origin.ParsePattern(entry)
	return unless(err == nil, field, "must be an origin such as https://api.example.com:8443 or https://*.example.com, with no path or user")
}
