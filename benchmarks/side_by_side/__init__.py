"""PAR beside supervisord + nginx + uvicorn/FastAPI, BentoML and Ray Serve. Run: make bench"""
