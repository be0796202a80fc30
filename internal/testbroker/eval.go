package testbroker

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
)

// erlCall runs the erl_call of the node's own Erlang, which need not be on PATH.
const erlCall = `exec "$(dirname "$(realpath "$(command -v erl)")")/erl_call" -R -e -sname "$RABBITMQ_NODENAME"`

// Eval runs Erlang expressions, which end in a full stop, on the node and returns their value as text.
// It takes milliseconds, where rabbitmqctl takes seconds to start.
func (n *Node) Eval(expressions string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), bootTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "sh", "-c", erlCall)
	// Left to erl_call, an exception would be reported without its reason.
	caught := "try " + strings.TrimSuffix(strings.TrimSpace(expressions), ".") + " catch Class_:Reason_ -> {raised, Class_, Reason_} end.\n"
	command.Env, command.Stdin = n.env, strings.NewReader(caught)
	output, err := command.CombinedOutput()
	value, ok := strings.CutPrefix(strings.TrimSpace(string(output)), "{ok, ")
	if err != nil || !ok || strings.HasPrefix(value, "{raised, ") {
		return "", fmt.Errorf("erl_call %q: %s: %s", expressions, command.ProcessState, output)
	}
	return strings.TrimSuffix(value, "}"), nil
}
