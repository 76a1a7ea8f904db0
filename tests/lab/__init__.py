"""Real kubelets behind simulated BMCs, in namespaces of their own. docs/explanation/lab.md describes it."""
