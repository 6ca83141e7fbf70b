"""The gate: is the candidate better than the model in service?"""
