from instantforget_audit.lab.attacks.catalogue import attack_of
from instantforget_audit.lab.attacks.poison import Attack

__all__ = ["Attack", "attack_of"]
