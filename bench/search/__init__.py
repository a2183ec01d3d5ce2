"""The audit of search models: does who a document is about change its rank?"""
