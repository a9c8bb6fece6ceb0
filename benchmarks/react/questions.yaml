# Questions about the Python standard library, for retrieval.py.
# Model-labelled: a language model wrote the questions and their answers, before any search was run.
# An answer is FILE::NAME. A result is right if it lies in one of the definitions named.
format: 1
corpus: [argparse.py, base64.py, bisect.py, calendar.py, configparser.py, copy.py, csv.py,
  difflib.py, filecmp.py, fnmatch.py, fractions.py, functools.py, glob.py, gzip.py, heapq.py,
  http/cookies.py, http/server.py, ipaddress.py, json/decoder.py, json/encoder.py,
  logging/handlers.py, mimetypes.py, posixpath.py, queue.py, random.py, sched.py, secrets.py,
  shlex.py, shutil.py, smtplib.py, statistics.py, string.py, tempfile.py, textwrap.py,
  threading.py, urllib/parse.py, uuid.py]

# In the words that a programmer who knows the library would use.
direct:
  "where are mutually exclusive argument groups added": [argparse.py::_ActionsContainer.add_mutually_exclusive_group, argparse.py::_MutuallyExclusiveGroup]
  "read command line arguments from a file": [argparse.py::ArgumentParser._read_args_from_files, argparse.py::ArgumentParser.convert_arg_line_to_args]
  "URL-safe base64 encoding": [base64.py::urlsafe_b64encode]
  "count leap years in a range": [calendar.py::leapdays]
  "convert a config option to a boolean": [configparser.py::RawConfigParser._convert_to_boolean, configparser.py::RawConfigParser.getboolean]
  "deep copy of a dict": [copy.py::_deepcopy_dict]
  "guess the delimiter of a CSV file": [csv.py::Sniffer._guess_delimiter, csv.py::Sniffer._guess_quote_and_delimiter, csv.py::Sniffer.sniff]
  "find the longest matching block of two sequences": [difflib.py::SequenceMatcher.find_longest_match]
  "translate a shell pattern to a regular expression": [fnmatch.py::translate]
  "closest fraction with a limited denominator": [fractions.py::Fraction.limit_denominator]
  "how is the lru cache key built from the arguments": [functools.py::_make_key]
  "write the gzip header": [gzip.py::GzipFile._write_gzip_header]
  "merge several sorted inputs": [heapq.py::merge]
  "parse the HTTP request line in the server": [http/server.py::BaseHTTPRequestHandler.parse_request]
  "collapse a list of IP networks": [ipaddress.py::collapse_addresses, ipaddress.py::_collapse_addresses_internal]
  "scan a JSON string and handle its escape sequences": [json/decoder.py::py_scanstring]
  "should the rotating log file roll over": [logging/handlers.py::RotatingFileHandler.shouldRollover, logging/handlers.py::TimedRotatingFileHandler.shouldRollover]
  "guess the MIME type from a URL": [mimetypes.py::MimeTypes.guess_type, mimetypes.py::guess_type]
  "compute a relative path": [posixpath.py::relpath]
  "random sample without replacement": [random.py::Random.sample]
  "cancel a scheduled event": [sched.py::scheduler.cancel]
  "recursively copy a directory tree": [shutil.py::copytree, shutil.py::_copytree]
  "put the SMTP connection into TLS mode": [smtplib.py::SMTP.starttls]
  "Pearson correlation coefficient": [statistics.py::correlation]
  "safe_substitute in string templates": [string.py::Template.safe_substitute]
  "create a temporary directory": [tempfile.py::mkdtemp, tempfile.py::TemporaryDirectory]
  "handle a word that is too long for the line": [textwrap.py::TextWrapper._handle_long_word]
  "release a bounded semaphore": [threading.py::BoundedSemaphore.release]
  "parse a query string": [urllib/parse.py::parse_qsl, urllib/parse.py::parse_qs]
  "generate a UUID from a SHA-1 hash": [uuid.py::uuid5]

# As a newcomer would ask, knowing what they want but not what it is called.
paraphrased:
  "reject a command line value that is not one of the allowed options": [argparse.py::ArgumentParser._check_value]
  "add an element to an ordered list so that it stays ordered": [bisect.py::insort_right, bisect.py::insort_left]
  "how many days does a given month have": [calendar.py::monthrange, calendar.py::_monthlen]
  "expand references to other settings inside an ini value": [configparser.py::BasicInterpolation, configparser.py::ExtendedInterpolation]
  "decide whether the first row of a table holds column names": [csv.py::Sniffer.has_header]
  "suggest similar words for a typo": [difflib.py::get_close_matches]
  "check if two files have identical contents": [filecmp.py::cmp, filecmp.py::_do_cmp]
  "compute an attribute once and remember it on the instance": [functools.py::cached_property]
  "pick an implementation according to the type of the first argument": [functools.py::singledispatch, functools.py::_find_impl, functools.py::singledispatchmethod]
  "make wildcard characters in a file name literal": [glob.py::escape]
  "detect corruption of compressed data with a checksum": [gzip.py::_GzipReader._read_eof, gzip.py::decompress]
  "top k biggest items of a collection": [heapq.py::nlargest]
  "show the contents of a folder as a web page": [http/server.py::SimpleHTTPRequestHandler.list_directory]
  "shorten an IPv6 address by dropping runs of zeros": [ipaddress.py::_BaseV6._compress_hextets, ipaddress.py::_BaseV6._string_from_ip_int]
  "what happens to NaN and infinity when serialising": [json/encoder.py::JSONEncoder.iterencode, json/encoder.py::JSONEncoder.__init__]
  "which old log backups get removed": [logging/handlers.py::TimedRotatingFileHandler.getFilesToDelete]
  "send log messages by email": [logging/handlers.py::SMTPHandler]
  "replace the tilde with the home folder": [posixpath.py::expanduser]
  "wait until the consumers have processed all the work": [queue.py::Queue.join]
  "put a deck of cards in a random order": [random.py::Random.shuffle]
  "make an unguessable string for a password reset link": [secrets.py::token_urlsafe, secrets.py::token_hex]
  "protect a file name from being interpreted by the shell": [shlex.py::quote]
  "locate an executable program on the search path": [shutil.py::which]
  "how much free space is left on the drive": [shutil.py::disk_usage]
  "sign in to the mail server with a user name and password": [smtplib.py::SMTP.login, smtplib.py::SMTP.auth]
  "fit a straight line through data points": [statistics.py::linear_regression]
  "keep data in memory until it grows too big and then move it to disk": [tempfile.py::SpooledTemporaryFile]
  "strip the common indentation from a block of text": [textwrap.py::dedent]
  "run a function after a delay in the background": [threading.py::Timer]
  "resolve a relative link against the address of the page": [urllib/parse.py::urljoin]
