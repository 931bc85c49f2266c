"""Information scores, the strategies that choose cells, interviews and elicitation."""
