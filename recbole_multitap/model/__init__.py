"""Multi-TAP: the network (Eq. 10-16), its RecBole class and its stages."""
