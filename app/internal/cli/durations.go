package cli

import (
	"github.com/spf13/pflag"

	"github.com/credkeeper/credkeeper/internal/duration"
)

// withDays returns a duration flag that also takes days, whoever declared it. It returns other flags as they are.
// The result is a copy, because pflag's help leaves out a default of 0s only for pflag's own type of value.
func withDays(flag *pflag.Flag) *pflag.Flag {
	if flag.Value.Type() != "duration" {
		return flag
	}
	copied := *flag
	copied.Value = daysValue{flag.Value}
	return &copied
}

// daysValue hands a duration on to a value that knows no days.
type daysValue struct{ pflag.Value }

// Set implements pflag.Value.
func (v daysValue) Set(text string) error {
	parsed, err := duration.Parse(text)
	if err != nil {
		return err
	}
	return v.Value.Set(parsed.String())
}

// JWKSSettleUsage is the help of --jwks-settle.
const JWKSSettleUsage = "How long outsiders may keep a copy of the service-account keys. " +
	"It counts only if the issuer is not the cluster's default."
