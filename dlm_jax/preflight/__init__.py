"""Checks to make before a long job: will it fit, and is the model computed correctly?"""
