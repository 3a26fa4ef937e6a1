"""DQN with prioritized replay (Mnih et al., 2015; Schaul et al., 2016)."""
