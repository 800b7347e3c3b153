"""A small TITer on a graph whose walks can all be listed."""

import numpy as np
import torch

from support.graphs import names, random_facts
from tkgrl.agents.titer.agent import Titer
from tkgrl.agents.titer.config import TiterConfig
from tkgrl.agents.titer.policy import TiterPolicy
from tkgrl.data.graph.history import History
from tkgrl.envs.walk import Walker, Walks

HISTORY = History.of(random_facts(1, count=60), 12, 3)
QUERIES = np.array([[0, 1, 20], [5, 4, 12], [7, 0, 0]])


def small_titer(hops, **settings):
    torch.manual_seed(0)
    widths = {"entity_width": 6, "time_width": 4, "relation_width": 5, "state_width": 7, "hidden_width": 8}
    config = TiterConfig.class_of_flags(None)(
        hops=hops, first_actions=5, max_actions=4, entity_scale=1, relation_scale=1, **widths | settings
    )
    model = Titer(config, names()).eval()
    return model, Walker(HISTORY, config.rules)


def policy_of(model, queries):
    network = model.network
    return TiterPolicy(network, network.entities, network.entities[queries[:, 0]], queries[:, 1])


def every_walk(model, walker, query):
    """The end and probability of each walk, one at a time, by the paper's layers over concatenations."""
    net = model.network
    lstm = torch.nn.LSTMCell(1, model.config.state_width)
    lstm_weights = {
        "weight_ih": torch.cat([net.lstm_relation, net.lstm_entity, net.lstm_time]).T,
        "weight_hh": net.lstm_state.T,
        "bias_ih": net.lstm_bias,
        "bias_hh": torch.zeros_like(net.lstm_bias),
    }
    width = model.config.relation_width

    def action(relation, entity, gap):
        return torch.cat([net.relations[relation], net.entities[entity], net.time_code(np.array([gap]))[0]])

    def walk_on(hop, relation, entity, gap, state, probability):
        if hop == walker.rules.hops:
            yield entity, probability
            return
        state = torch.func.functional_call(lstm, lstm_weights, (action(relation, entity, gap), state))
        context = torch.cat([state[0], action(query[1], query[0], 0)])
        hidden = (context @ torch.cat([net.mlp_state, net.mlp_query]) + net.mlp_bias).relu()
        expected_action, gate = (
            hidden @ net.expected_action + net.expected_action_bias,
            [net.gate_action, net.gate_state, net.gate_query],
        )
        here = Walks(*np.array([0, query[2], hop, entity, gap, relation, 0, 99, gap, *query[:2]])[:, None])
        options, scores = np.stack(walker.actions(here)[1:], axis=1).tolist(), []
        for vector in (action(*option) for option in options):
            beta = (torch.cat([vector, context]) @ torch.cat(gate) + net.gate_bias[0]).sigmoid()
            scores.append(
                beta * expected_action[width:] @ vector[width:]
                + (1 - beta) * expected_action[:width] @ vector[:width]
            )
        for option, chance in zip(options, torch.stack(scores).softmax(0), strict=True):
            yield from walk_on(hop + 1, *option, state, probability * chance)

    return list(walk_on(0, walker.stay, query[0], 0, None, 1))
