package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/davit-run/davit/host"
)

func whyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why KIND/[NAMESPACE/]NAME",
		Short: "Show the recent reconciles of an object",
		Long: `Show what woke each recent reconcile of a key, what it wrote, its result and when it runs next.
Ask the leader: a host remembers only its own reconciles, and only the latest of each plugin.`,
		Example: "  davit why website/hello -n default",
		Args:    cobra.RangeArgs(1, 2),
	}
	namespace := cmd.Flags().StringP("namespace", "n", "", "the object's namespace (default: any)")
	addr, format := addAdminFlag(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		key := strings.Join(args, "/")
		parts := strings.Split(key, "/")
		if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
			return errors.New("name the object as KIND/NAME or KIND/NAMESPACE/NAME, such as website/hello")
		}
		query := url.Values{"kind": {parts[0]}, "namespace": {*namespace}, "name": {parts[len(parts)-1]}}
		if len(parts) == 3 {
			query.Set("namespace", parts[1])
		}
		history, err := askHost[[]host.Reconcile](cmd.Context(), *addr, "/status/reconciles?"+query.Encode())
		if err != nil {
			return err
		}
		return output(cmd, *format, history, func(t *table) {
			if len(history) == 0 {
				t.row("This host remembers no reconcile of " + key + ". " + noHistoryHint(cmd.Context(), *addr, parts[0]))
			}
			for i, r := range history {
				if i > 0 {
					fmt.Fprintln(t)
				}
				printReconcile(t, r)
			}
		})
	}
	return cmd
}

func noHistoryHint(ctx context.Context, addr, kind string) string {
	status, err := askHost[host.Status](ctx, addr, "/status")
	if err != nil {
		return ""
	}
	if status.Leadership.Role != "leader" {
		return "It is a standby; the lease is held by " + cmp.Or(status.Leadership.Holder, "nobody") + "."
	}
	var kinds []string
	for _, p := range status.Plugins {
		for _, w := range p.Watches {
			if !strings.EqualFold(w.Kind, kind) {
				kinds = append(kinds, w.Kind)
			} else if w.Message != "" {
				return "The watch of " + p.Name + " on that kind is waiting: " + w.Message
			} else {
				return "Its kind is watched. If it is a child, ask about its owner."
			}
		}
	}
	slices.Sort(kinds)
	return "The kind " + kind + " is not watched by any plugin. Watched kinds: " + cmp.Or(strings.Join(slices.Compact(kinds), ", "), "none") + "."
}

func printReconcile(t *table, r host.Reconcile) {
	took := time.Duration(r.Seconds * float64(time.Second)).Round(100 * time.Microsecond)
	t.row(fmt.Sprintf("%s  %s  by %s/%s, term %d, in %s", r.Started.Local().Format("2006-01-02 15:04:05.000"), r.Key, r.Plugin, r.Controller, r.Term, took))
	for _, c := range r.Causes {
		cause := strings.TrimSpace(string(c.Type) + " " + c.Key.String())
		if c.Watch != "" {
			cause += " (watch " + c.Watch + ")"
		}
		t.row("  woken by", cause)
	}
	if r.End != "" {
		t.row("  end", string(r.End))
	}
	for _, c := range r.HTTP {
		line := c.Method + " " + c.Origin + ": " + c.Result
		if c.Count > 1 {
			line += fmt.Sprintf(" (%d times)", c.Count)
		}
		t.row("  called", line)
	}
	for _, w := range r.Writes {
		t.row("  wrote", strings.TrimSpace(w.Verb+" "+w.Key.String()+" "+w.Subresource)+": "+w.Result)
	}
	for _, warning := range r.Warnings {
		t.row("  warning", warning)
	}
	t.row("  result", strings.TrimSuffix(string(r.Outcome)+": "+firstLine(r.Message), ": "))
	if !r.Next.IsZero() {
		t.row("  next", r.Next.Local().Format("2006-01-02 15:04:05.000"))
	}
}
