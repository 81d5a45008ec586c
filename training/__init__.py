"""Trains, evaluates and exports foldcut's models. The foldcut package never imports this package."""
