from jostle.tools import evaluate, report, train

train("traffic:intersection", "runs/first", minutes=2, config={"lcf": {"radius_m": 20}})
scores = evaluate("runs/first", "traffic:intersection", episodes=10, trace="first.jsonl")
print(scores["success_rate"])
report(["runs/first"], "first.html", trace="first.jsonl")
