// Package webhook defaults, validates and converts Shops. It knows nothing of Davit.
package webhook

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	v1 "github.com/davit-run/davit/sdk/sdkctrl/internal/shop/api/v1"
)

// +kubebuilder:webhook:path=/mutate-test-davit-dev-v1-shop,mutating=true,failurePolicy=fail,sideEffects=None,groups=test.davit.dev,resources=shops,verbs=create,versions=v1,name=mshop.test.davit.dev,admissionReviewVersions=v1
// +kubebuilder:webhook:path=/check-shops,mutating=false,failurePolicy=fail,sideEffects=None,groups=test.davit.dev,resources=shops,verbs=create;update,versions=v1,name=vshop.test.davit.dev,admissionReviewVersions=v1

// SetupShopWebhookWithManager adds the webhooks.
func SetupShopWebhookWithManager(mgr ctrl.Manager) error {
	return ctrl.NewWebhookManagedBy(mgr, &v1.Shop{}).WithDefaulter(rules{}).WithValidator(rules{}).WithValidatorCustomPath("/check-shops").Complete()
}

type rules struct{}

func (rules) Default(_ context.Context, shop *v1.Shop) error {
	shop.Spec.Tills = max(shop.Spec.Tills, 1)
	return nil
}

func (r rules) ValidateCreate(ctx context.Context, shop *v1.Shop) (admission.Warnings, error) {
	return r.ValidateUpdate(ctx, shop, shop)
}

func (rules) ValidateUpdate(_ context.Context, old, shop *v1.Shop) (admission.Warnings, error) {
	switch {
	case shop.Spec.Tills > 9:
		return nil, apierrors.NewInvalid(v1.GroupVersion.WithKind("Shop").GroupKind(), shop.Name, field.ErrorList{field.Invalid(field.NewPath("spec", "tills"), shop.Spec.Tills, "must be at most 9")})
	case shop.Spec.Tills < old.Spec.Tills:
		return admission.Warnings{"tills will close"}, nil
	}
	return nil, nil
}

func (rules) ValidateDelete(context.Context, *v1.Shop) (admission.Warnings, error) { return nil, nil }
