// Command image packs static programs as a container image, pushes that image,
// and lists what the programs are made of. It needs no container engine, and the
// same programs always give the same bytes. deploy/dist.mk runs it.
package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

func main() {
	if err := command().Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func command() *cobra.Command {
	root := &cobra.Command{Use: "image", SilenceUsage: true, SilenceErrors: true}
	version := root.PersistentFlags().String("version", "dev", "the programs' version")
	root.AddCommand(&cobra.Command{
		Use:   "archive FILE NAME:TAG PROGRAM",
		Short: `Write the image for one architecture, in the format of "docker save"`,
		Args:  cobra.ExactArgs(3),
		RunE:  func(_ *cobra.Command, args []string) error { return writeArchive(args[0], args[1], *version, args[2]) },
	}, &cobra.Command{
		Use:   "layout DIR PROGRAM...",
		Short: "Write one image for all the programs' architectures, as an OCI layout",
		Args:  cobra.MinimumNArgs(2),
		RunE:  func(_ *cobra.Command, args []string) error { return writeLayout(args[0], *version, args[1:]) },
	}, &cobra.Command{
		Use:   "check REGISTRY/NAME:TAG",
		Short: "Fail unless push would accept this destination",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, err := parseDestination(args[0])
			return err
		},
	}, &cobra.Command{
		Use:   "push REGISTRY/NAME:TAG PROGRAM...",
		Short: "Push one image for all the programs' architectures, and print its name and digest",
		Args:  cobra.MinimumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			pushed, err := push(cmd.Context(), args[0], *version, args[1:])
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), pushed)
			return err
		},
	}, &cobra.Command{
		Use:   "sbom PROGRAM...",
		Short: "Print the programs' bill of materials, in CycloneDX",
		Args:  cobra.MinimumNArgs(1),
		RunE:  func(cmd *cobra.Command, args []string) error { return writeSBOM(cmd.OutOrStdout(), *version, args) },
	})
	return root
}
