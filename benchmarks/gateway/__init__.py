"""The gateway's CPU, storage and fairness, measured from outside its process."""
