package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/davit-run/davit/cmd/davit/internal/importer"
)

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import [FOLDER]",
		Short: "Make a plugin of a kubebuilder project",
		Long: `Add an entry point and a plugin.yaml to an operator that is written for controller-runtime, from its
main function, RBAC, CRDs and webhook markers, and list what is left to do. The folder defaults to the current one.

Of the existing files only go.mod and go.sum change. If the import fails, nothing does.`,
		Args: cobra.MaximumNArgs(1),
	}
	name := cmd.Flags().String("name", "", "name of the plugin (default: the project's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir := append(args, ".")[0]
		result, err := importer.Import(cmd.Context(), dir, *name, cmd.ErrOrStderr())
		if err != nil {
			return fmt.Errorf("importing %s: %w", dir, err)
		}
		out := cmd.OutOrStdout()
		for _, file := range result.Added {
			fmt.Fprintln(out, "Added", file)
		}
		if len(result.Todo) > 0 {
			fmt.Fprintln(out, "\nTo finish:")
		}
		for _, line := range result.Todo {
			fmt.Fprintln(out, "  -", line)
		}
		fmt.Fprintf(out, `
Next, in %s:

  davit build && davit check    # compile it, and see what it watches; the first time takes minutes
  davit dev                     # run it on a local control plane
`, result.Dir)
		return nil
	}
	return cmd
}
