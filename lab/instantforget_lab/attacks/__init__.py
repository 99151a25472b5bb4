from instantforget_lab.attacks.catalogue import attack_of
from instantforget_lab.attacks.poison import Attack

__all__ = ["Attack", "attack_of"]
