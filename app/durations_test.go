package app

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/internal/testing/expect"
)

func TestEveryDurationFlagTakesDays(t *testing.T) {
	daemon := NewCommand()
	var tried int
	for _, command := range append(daemon.Commands(), daemon) {
		var help strings.Builder
		command.SetOut(&help)
		expect.NoError(t, command.Help())
		expect.Equal(t, "the help shows a default of zero", strings.Contains(help.String(), "default 0s"), false)

		flags := command.Flags()
		flags.VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() != "duration" {
				return
			}
			tried++
			expect.NoError(t, flags.Set(flag.Name, "1d12h"))
			expect.Equal(t, flag.Name, flag.Value.String(), "36h0m0s")
			expect.Error(t, flags.Set(flag.Name, "30"), flag.Name, "such as 90s, 24h or 30d")
		})
	}
	expect.Equal(t, "all released duration flags were tried", tried >= 17, true)
}
