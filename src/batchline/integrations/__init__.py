"""Adapters for trainers, written on the public interface alone. Each module imports its trainer."""
