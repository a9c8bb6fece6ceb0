"""The coder, on HumanEval. Run: make eval-coder"""
