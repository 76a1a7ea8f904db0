"""What the leader tells people: status, answers, Events."""
