"""Multi-TAP, as in the paper: the network (Eq. 10-16), its RecBole class and its stages."""
