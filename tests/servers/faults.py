"""What the faulty server can be told to do wrong, and its record of a request."""

from dataclasses import dataclass, field

# Each kind of fault, with the options that it takes and their defaults.
KINDS = {
    # Before the answer.
    "delay": {"seconds": 0.05},
    "hold": {},  # waits for `release`
    "change": {},  # replaces the object by one of the same size, with every bit flipped
    # In place of the answer.
    "hang_up": {},
    "status": {"status": 503, "code": "", "message": "", "retry_after": None},
    "error_in_200": {"code": "InternalError"},
    "redirect": {"status": 307, "to": "other"},  # "other", "same" (a loop), or a Location
    "region": {"region": "eu-west-1", "status": 301},  # unless signed for it; S3 also uses 400
    "require": {"name": "authorization", "value": "", "status": 401},  # unless the header is so
    # In the answer's head.
    "ignore_range": {},  # 200 and the whole object
    "wrong_range": {},  # the range that starts one byte later, labelled as such
    "short_range": {},  # the first half of the range, labelled as such
    "no_content_range": {},
    "strict_range": {},  # 416 for a range that reaches beyond the end
    "unknown_size": {},  # "bytes 0-9/*"
    "ignore_conditions": {},  # If-Match and its kin
    "weak_etag": {},
    "no_etag": {},
    "header": {"name": "", "value": ""},
    "headers": {"given": {}},  # several
    "lose_answer": {},  # does what was asked, then hangs up
    # In an object's body.
    "cut_body": {},  # hangs up half way
    "stall": {},  # waits half way for `release`
    "trickle": {"seconds": 1.0},  # twenty even steps
    "flip_bit": {"at": 0},  # in that byte of the object, if the answer has it
    "long_body": {},  # 4096 bytes more than Content-Range says
    "chunked": {},
    "no_length": {},  # ends by closing, so that `cut_body` looks clean
}


@dataclass
class Request:
    method: str
    target: str  # as sent
    path: str  # decoded; with a virtual host, the bucket comes first
    query: dict[str, str]
    headers: dict[str, str]  # names in lower case; repeated values joined by ", "
    origin: str  # "main" or "other"
    connection: int
    time: float
    first: int | None  # the bytes asked for, both ends included; None if not given
    last: int | None
    body_bytes: int = 0
    status: int | None = None
    faults: list[str] = field(default_factory=list)


class Fault:
    """Strikes `times` matching requests (None: all), after letting `skip` of them pass.

    `target` is any part of the request's target. `offset` is a byte that its range includes.
    """

    def __init__(
        self, kind, *, times=1, skip=0, method=None, target="", offset=None, origin=None, **options
    ):
        if kind not in KINDS:
            raise ValueError(f"there is no fault called {kind!r}")
        if unknown := options.keys() - KINDS[kind].keys():
            raise ValueError(f"the fault {kind!r} takes no {sorted(unknown)}")
        self.kind = kind
        self.options = KINDS[kind] | options
        self._times, self._skip = times, skip
        self._method, self._target, self._offset, self._origin = method, target, offset, origin

    def strikes(self, request):
        if self._times == 0 or not self._matches(request):
            return False
        if self._skip:
            self._skip -= 1
            return False
        if self._times is not None:
            self._times -= 1
        return True

    def _matches(self, request):
        if self._offset is not None:
            if request.first is None or self._offset < request.first:
                return False
            if request.last is not None and self._offset > request.last:
                return False
        return (
            self._method in (None, request.method)
            and self._origin in (None, request.origin)
            and self._target in request.target
        )
