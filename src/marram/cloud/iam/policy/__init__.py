"""The policy language: a strict parser and a pure evaluator, which know nothing of records."""
