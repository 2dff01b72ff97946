// Package controller reconciles Shops. It knows nothing of Davit.
package controller

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	v1 "github.com/davit-run/davit/sdk/sdkctrl/internal/shop/api/v1"
)

const (
	finalizer  = "test.davit.dev/tills"
	ownerIndex = ".metadata.controller"
	priceIndex = ".spec.prices"
)

var opened = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "tills_opened_total", Help: "Tills that were opened."}, []string{"namespace"})

func init() { metrics.Registry.MustRegister(opened) }

// ShopReconciler keeps as many ConfigMaps as a Shop has tills. Their names are generated, so a stale cache makes too many.
type ShopReconciler struct {
	client.Client
	Scheme   *runtime.Scheme
	Recorder events.EventRecorder
	// RegionLabel is the label of a namespace that gives its region.
	RegionLabel string
}

// +kubebuilder:rbac:groups=test.davit.dev,resources=shops,verbs=get;list;watch;update
// +kubebuilder:rbac:groups=test.davit.dev,resources=shops/status,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;delete;deletecollection
// +kubebuilder:rbac:groups="",resources=namespaces;secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Reconcile implements reconcile.Reconciler.
func (r *ShopReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var shop v1.Shop
	if err := r.Get(ctx, request.NamespacedName, &shop); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if shop.DeletionTimestamp != nil {
		if err := r.DeleteAllOf(ctx, &corev1.ConfigMap{}, client.InNamespace(shop.Namespace), client.MatchingLabels{"shop": shop.Name}); err != nil {
			return ctrl.Result{}, err
		}
		controllerutil.RemoveFinalizer(&shop, finalizer)
		return ctrl.Result{}, client.IgnoreNotFound(r.Update(ctx, &shop))
	}
	if controllerutil.AddFinalizer(&shop, finalizer) {
		return ctrl.Result{}, r.Update(ctx, &shop) // its event brings the next reconcile
	}
	if err := r.keepTills(ctx, &shop); err != nil {
		return ctrl.Result{}, err
	}
	var prices corev1.Secret
	if err := r.Get(ctx, client.ObjectKey{Namespace: shop.Namespace, Name: shop.Spec.Prices}, &prices); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	var namespace corev1.Namespace
	if err := r.Get(ctx, client.ObjectKey{Name: shop.Namespace}, &namespace); err != nil {
		return ctrl.Result{}, err
	}
	status := v1.ShopStatus{Tills: shop.Spec.Tills, Currency: string(prices.Data["currency"]), Region: namespace.Labels[r.RegionLabel]}
	if status == shop.Status {
		return ctrl.Result{}, nil
	}
	shop.Status = status
	return ctrl.Result{}, r.Status().Update(ctx, &shop)
}

func (r *ShopReconciler) keepTills(ctx context.Context, shop *v1.Shop) error {
	var tills corev1.ConfigMapList
	if err := r.List(ctx, &tills, client.InNamespace(shop.Namespace), client.MatchingFields{ownerIndex: shop.Name}); err != nil {
		return err
	}
	for i := shop.Spec.Tills; i < len(tills.Items); i++ {
		if err := r.Delete(ctx, &tills.Items[i]); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	for range shop.Spec.Tills - len(tills.Items) {
		till := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: shop.Name + "-", Namespace: shop.Namespace, Labels: map[string]string{"shop": shop.Name}}}
		if err := ctrl.SetControllerReference(shop, till, r.Scheme); err != nil {
			return err
		}
		if err := r.Create(ctx, till); err != nil {
			return err
		}
		opened.WithLabelValues(shop.Namespace).Inc()
		ctrl.LoggerFrom(ctx).Info("opened a till", "till", till.Name)
		r.Recorder.Eventf(shop, nil, corev1.EventTypeNormal, "Opened", "Open", "Opened a till of %s", shop.Name)
	}
	return nil
}

// SetupWithManager adds the controller.
func (r *ShopReconciler) SetupWithManager(mgr ctrl.Manager) error {
	owner := func(till client.Object) []string {
		if ref := metav1.GetControllerOf(till); ref != nil && ref.Kind == "Shop" {
			return []string{ref.Name}
		}
		return nil
	}
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &corev1.ConfigMap{}, ownerIndex, owner); err != nil {
		return err
	}
	prices := func(shop client.Object) []string { return []string{shop.(*v1.Shop).Spec.Prices} }
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &v1.Shop{}, priceIndex, prices); err != nil {
		return err
	}
	open := predicate.NewPredicateFuncs(func(shop client.Object) bool {
		return shop.GetLabels()["closed"] == "" || shop.GetDeletionTimestamp() != nil
	})
	return ctrl.NewControllerManagedBy(mgr).
		For(&v1.Shop{}, builder.WithPredicates(open)).
		Owns(&corev1.ConfigMap{}).
		Watches(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.shopsWithPrices), builder.OnlyMetadata).
		Complete(r)
}

func (r *ShopReconciler) shopsWithPrices(ctx context.Context, secret client.Object) (requests []ctrl.Request) {
	var shops v1.ShopList
	if err := r.List(ctx, &shops, client.InNamespace(secret.GetNamespace()), client.MatchingFields{priceIndex: secret.GetName()}); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "list the shops of a Secret")
	}
	for i := range shops.Items {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&shops.Items[i])})
	}
	return requests
}
