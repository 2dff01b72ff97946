package abi

import "encoding/json"

// FeatureWebhooks says that the host takes InitResponse.Webhooks.
const FeatureWebhooks = "webhooks"

// ExportWebhook takes a WebhookRequest and returns a WebhookResponse. A module that declares no webhook
// may leave it out. During it, a guest may read, log, record metrics and call http.
const ExportWebhook = "davit_webhook"

// Webhook declares a handler that the API server calls. The manifest must grant it.
type Webhook struct {
	// Name is unique in the plugin: up to 63 lower-case letters, digits and '-'.
	Name string      `json:"name"`
	Type WebhookType `json:"type"`
	// APIVersion is the version in which an admission webhook gets objects. A conversion serves every
	// version of the kind, and names any that is served.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`

	// The rest is for admission webhooks only.

	// Subresource intercepts that subresource in place of the object.
	Subresource string `json:"subresource,omitempty"`
	// Operations defaults to OperationCreate and OperationUpdate.
	Operations []Operation `json:"operations,omitempty"`
	// Fields lists the paths of a request's objects that are copied to the guest. Empty means all.
	Fields []string `json:"fields,omitempty"`
	// Namespaces narrows the webhook. Empty means all that the manifest grants.
	Namespaces        []string         `json:"namespaces,omitempty"`
	NamespaceSelector string           `json:"namespaceSelector,omitempty"`
	LabelSelector     string           `json:"labelSelector,omitempty"`
	MatchConditions   []MatchCondition `json:"matchConditions,omitempty"`
	// IgnoreFailure admits a request that the webhook does not answer. Otherwise it is refused.
	IgnoreFailure bool `json:"ignoreFailure,omitempty"`
	// TimeoutSeconds is how long the API server waits: at most 30, and 10 by default.
	TimeoutSeconds int32 `json:"timeoutSeconds,omitempty"`
	// Reinvoke calls a mutating webhook again if a later one changed the object.
	Reinvoke bool `json:"reinvoke,omitempty"`
}

// WebhookType says what a webhook does.
type WebhookType string

// The types of webhook. The first two are admission webhooks.
const (
	WebhookValidate WebhookType = "validate"
	WebhookMutate   WebhookType = "mutate"
	WebhookConvert  WebhookType = "convert"
)

// Operation is what a request to the API server does. A patch or an apply is a create or an update.
type Operation string

// The operations.
const (
	OperationCreate  Operation = "CREATE"
	OperationUpdate  Operation = "UPDATE"
	OperationDelete  Operation = "DELETE"
	OperationConnect Operation = "CONNECT"
)

// MatchCondition is a CEL expression that must be true for the API server to call a webhook.
type MatchCondition struct {
	Name       string `json:"name"`
	Expression string `json:"expression"`
}

// WebhookRequest is the input of davit_webhook. It has Admission or Conversion, and Webhook comes first.
type WebhookRequest struct {
	Webhook string `json:"webhook"`
	// TimeoutMillis is the time that is left for an answer.
	TimeoutMillis int64              `json:"timeoutMillis"`
	Admission     *AdmissionRequest  `json:"admission,omitempty"`
	Conversion    *ConversionRequest `json:"conversion,omitempty"`
}

// AdmissionRequest is the request of an admission.k8s.io/v1 AdmissionReview. The message also has the
// members that are not listed here, such as kind, resource and options.
type AdmissionRequest struct {
	UID string `json:"uid"`
	// Name is empty if the API server is yet to generate it.
	Name        string    `json:"name,omitempty"`
	Namespace   string    `json:"namespace,omitempty"`
	SubResource string    `json:"subResource,omitempty"`
	Operation   Operation `json:"operation"`
	UserInfo    UserInfo  `json:"userInfo"`
	DryRun      bool      `json:"dryRun,omitempty"`
	// Object and OldObject are cut to the webhook's Fields. A create has no OldObject, and a delete no Object.
	Object    json.RawMessage `json:"object,omitempty"`
	OldObject json.RawMessage `json:"oldObject,omitempty"`
}

// UserInfo says who sent a request.
type UserInfo struct {
	Username string              `json:"username,omitempty"`
	UID      string              `json:"uid,omitempty"`
	Groups   []string            `json:"groups,omitempty"`
	Extra    map[string][]string `json:"extra,omitempty"`
}

// ConversionRequest is the request of an apiextensions.k8s.io/v1 ConversionReview. The host divides a
// long list of objects among several.
type ConversionRequest struct {
	UID               string            `json:"uid"`
	DesiredAPIVersion string            `json:"desiredAPIVersion"`
	Objects           []json.RawMessage `json:"objects"`
}

// WebhookResponse is the output of davit_webhook. Exactly one field is set.
type WebhookResponse struct {
	Admission  *AdmissionResponse  `json:"admission,omitempty"`
	Conversion *ConversionResponse `json:"conversion,omitempty"`
	// Error says why there is no answer. For an admission, the webhook's IgnoreFailure then decides.
	Error string `json:"error,omitempty"`
}

// AdmissionResponse is like the response of an AdmissionReview.
type AdmissionResponse struct {
	Allowed bool `json:"allowed"`
	// Status explains a refusal.
	Status *Refusal `json:"status,omitempty"`
	// Patch is a mutating webhook's change to the whole object, as JSON and not base64. PatchType is
	// PatchMerge, the default, or PatchJSON.
	Patch            json.RawMessage   `json:"patch,omitempty"`
	PatchType        PatchType         `json:"patchType,omitempty"`
	Warnings         []string          `json:"warnings,omitempty"`
	AuditAnnotations map[string]string `json:"auditAnnotations,omitempty"`
}

// Refusal is what the sender of a refused request is told.
type Refusal struct {
	Message string `json:"message,omitempty"`
	// Code and Reason default to 403 Forbidden or, with Causes, to 422 Invalid.
	Code   int32        `json:"code,omitempty"`
	Reason string       `json:"reason,omitempty"`
	Causes []ErrorCause `json:"causes,omitempty"`
}

// ConversionResponse is like the response of a ConversionReview.
type ConversionResponse struct {
	// ConvertedObjects are in the order of the request. Of an object's metadata, the host takes only labels
	// and annotations. If it has no metadata, those stay too.
	ConvertedObjects []json.RawMessage `json:"convertedObjects"`
}
