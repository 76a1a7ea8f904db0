"""The servers through which publishers reach nodemend. Standby controllers serve them too."""
