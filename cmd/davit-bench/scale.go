package main

import "context"

// The measure scale goes from tenthPlugins to ten times as many, and from Pods to ten times as many.
func (s settings) tenthPlugins() int { return max(s.Plugins/2, 1) }

func scaleRows() (rows []row) {
	for _, size := range []string{"somePlugins", "manyPlugins", "somePods", "manyPods"} {
		id := "scale." + size
		rows = append(rows, row{ID: id + ".time", Unit: seconds}, row{ID: id + ".cpu", Unit: seconds}, row{ID: id + ".memory", Unit: bytes})
	}
	return rows
}

// measureScale repeats the cold starts at sizes where only one process of the baseline fits the machine.
func (b *bench) measureScale(ctx context.Context) error {
	c, err := b.withPods(ctx, b.Pods)
	if err != nil {
		return err
	}
	b.logf("Building and compiling %d modules", 10*b.tenthPlugins())
	if err := b.prepare(ctx, c, podControllers(10*b.tenthPlugins())); err != nil {
		return err
	}
	for _, size := range []struct {
		name          string
		pods, plugins int
	}{
		{"somePlugins", b.Pods, b.tenthPlugins()}, {"manyPlugins", b.Pods, 10 * b.tenthPlugins()},
		{"somePods", b.Pods, 1}, {"manyPods", 10 * b.Pods, 1},
	} {
		if _, err := b.withPods(ctx, size.pods); err != nil {
			return err
		}
		if err := b.alternate(ctx, "Scale, "+size.name, []side{davit, shared}, func(ctx context.Context, s side, _ int) error {
			fleet, err := b.startFleet(ctx, "scale."+size.name, s, podControllers(size.plugins))
			killAll(fleet)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}
