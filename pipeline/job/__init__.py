"""The Beam job: its plan, its rounds, its worker and the runners."""
