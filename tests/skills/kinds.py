"""Questions of recurring kinds, for routing by skills."""

import random

WORDINGS = {
    "anomalies": [
        "List the anomalies in the {topic} log of {year}.",
        "Which {topic} cases from {year} deviate from the rules, and how?",
        "Find deviations and anomalous cases in our {topic} data since {year}.",
    ],
    "models": [
        "Draw a Petri net for {topic} as it ran in {year}.",
        "Write a BPMN model of the {year} {topic} procedure.",
        "Model {topic} ({year}) as a process tree or a Petri net.",
    ],
    "queries": [
        "Write SQL that counts the {topic} events of {year} by month.",
        "Give a query for the mean duration of {topic} in {year}.",
        "How would I select the longest {topic} rows of {year} in SQL?",
    ],
    "fairness": [
        "Was {topic} in {year} unfair to any group?",
        "Look for bias against protected groups in {topic} during {year}.",
        "Did {topic} treat men and women equally in {year}?",
    ],
}
TOPICS = ["purchasing", "hiring", "lending", "triage", "invoicing", "shipping", "claims handling", "admissions"]
NEW_TOPICS = ["permit renewal", "baggage handling", "card disputes", "tenant screening", "grant review", "recalls"]
UNRELATED = [
    "What is the capital of Australia?",
    "Compose a limerick about a cat.",
    "How long should I boil an egg?",
    "Explain why the sky is blue.",
    "Translate 'good morning' into Finnish.",
]


def questions(count, topics=TOPICS, *, seed=0, labelled=True):
    rng = random.Random(seed)
    kinds = [list(WORDINGS)[number % len(WORDINGS)] for number in range(count)]
    return [
        {
            "id": f"{seed}-{number}",
            "question": rng.choice(WORDINGS[kind]).format(topic=rng.choice(topics), year=rng.randrange(1990, 2030)),
        }
        | ({"category": kind} if labelled else {})
        for number, kind in enumerate(kinds)
    ]
