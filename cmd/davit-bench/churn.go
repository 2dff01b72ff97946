package main

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// measureChurn changes Pods' statuses under a fleet whose controllers use none of that. Both sides run at once, so
// that they get the same events at the same pace.
func (b *bench) measureChurn(ctx context.Context) error {
	c, err := b.withPods(ctx, b.Pods)
	if err != nil {
		return err
	}
	if err := b.prepareFleet(ctx); err != nil {
		return err
	}
	var processes []*process
	defer func() { killAll(processes) }()
	for _, s := range []side{davit, shared} {
		p, err := b.start(ctx, c, launch{side: s, controllers: podControllers(b.Plugins)})
		if err != nil {
			return err
		}
		processes = append(processes, p)
		if err := p.awaitPass(ctx, b.Pods); err != nil {
			return err
		}
	}
	return b.alternate(ctx, "Churn", []side{davit}, func(ctx context.Context, _ side, _ int) error { return b.churn(ctx, processes) })
}

func (s settings) statusChanges() int { return max(s.Pods/2, 1) }

func (b *bench) churn(ctx context.Context, processes []*process) error {
	cost := func() (cpu, reconciles []float64, _ error) {
		for _, p := range processes {
			n, err := p.awaitQuiet(ctx)
			if err != nil {
				return nil, nil, err
			}
			u, err := usageOf(p)
			if err != nil {
				return nil, nil, err
			}
			cpu, reconciles = append(cpu, u.cpu), append(reconciles, n)
		}
		return cpu, reconciles, nil
	}
	cpuBefore, reconcilesBefore, err := cost()
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","message":%q}]}}`, b.unique("probe"))
	if err := createEach(ctx, 0, b.statusChanges(), func(ctx context.Context, i int) error {
		_, err := b.cluster.typed.CoreV1().Pods(namespace).Patch(ctx, newPod(2*i%b.Pods).Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "kubelet"}, "status")
		return err
	}); err != nil {
		return err
	}
	cpu, reconciles, err := cost()
	if err != nil {
		return err
	}
	for i, p := range processes {
		if reconciles[i] != reconcilesBefore[i] {
			return fmt.Errorf("changes of status woke %s %.0f times", p.side, reconciles[i]-reconcilesBefore[i])
		}
		b.record("churn.cpu", p.side, cpu[i]-cpuBefore[i])
	}
	return nil
}
