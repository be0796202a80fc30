package doctor

import "context"

// Belief is what the doctor takes to apply to a queue. An empty name stands for no policy.
type Belief struct {
	Policy           string
	OperatorPolicies []string
}

// Beliefs returns one for each queue of the virtual host.
func Beliefs(ctx context.Context, config Config) (map[string]Belief, error) {
	api, err := newManagement(ctx, config.withDefaults())
	if err != nil {
		return nil, err
	}
	defer api.close()
	host, err := readVirtualHost(ctx, api)
	if err != nil {
		return nil, err
	}
	nameOf := func(p *policy) string {
		if p == nil {
			return ""
		}
		return p.Name
	}
	beliefs := map[string]Belief{}
	for name, q := range host.queues {
		if q.policyErr != nil {
			return nil, q.policyErr
		}
		belief := Belief{Policy: nameOf(q.policy)}
		for _, p := range q.operatorPolicies {
			belief.OperatorPolicies = append(belief.OperatorPolicies, nameOf(p))
		}
		beliefs[name] = belief
	}
	return beliefs, nil
}
