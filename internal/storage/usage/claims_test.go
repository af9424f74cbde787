package usage

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestTheLastRoomGoesToExactlyOneWrite(t *testing.T) {
	for name, test := range map[string]struct {
		max, each     Amount
		firstSucceeds bool
		refusal       string
	}{
		"the last object":       {max: Amount{Objects: 1, Bytes: 1000}, each: Amount{Objects: 1}, firstSucceeds: true, refusal: "limit of 1 "},
		"the last bytes":        {max: Amount{Objects: 9, Bytes: 1000}, each: Amount{Bytes: 600}, firstSucceeds: true, refusal: "limit of 1000 "},
		"a failure leaves room": {max: Amount{Objects: 1, Bytes: 1000}, each: Amount{Objects: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				// The count lags behind what is stored until it is asked to catch up.
				var stored, counted Amount
				allowance := Allowance{Account: scope.ForProject("a"),
					Objects: limits.InForce{Limit: limits.Objects, Value: test.max.Objects}, Bytes: limits.InForce{Limit: limits.Bytes, Value: test.max.Bytes},
					Used: func() Amount { return counted }, CatchUp: func(context.Context) error {
						counted = stored
						return nil
					}}
				var claims Claims
				first, err := claims.Claim(t.Context(), allowance, test.each)
				require.NoError(t, err)
				second := make(chan error, 1)
				go func() {
					_, err := claims.Claim(t.Context(), allowance, test.each)
					second <- err
				}()
				synctest.Wait()
				require.Empty(t, second, "it should wait for the first")

				if test.firstSucceeds {
					stored = test.each
				}
				first.End(t.Context())
				if test.refusal == "" {
					require.NoError(t, <-second)
				} else {
					require.ErrorContains(t, <-second, test.refusal)
					assert.Empty(t, claims.open)
				}
			})
		})
	}
}
